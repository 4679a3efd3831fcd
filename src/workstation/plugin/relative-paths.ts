// A client starts a relative path at its kubeconfig's folder, and does not tell its plugin which that is.
import { existsSync, readFileSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import type { PluginArguments } from "./arguments.js";

export function relativePathsOf({
  paths,
  login,
}: Pick<PluginArguments, "paths"> & { readonly login: { readonly command: string } | undefined }): string[] {
  // A command with no slash is looked up on the PATH.
  const command = login?.command.includes("/") ? [login.command] : [];
  return [...Object.values(paths), ...command].filter((path) => !isAbsolute(path));
}

/** Gives a path that leads to different contents from two of these folders. */
export function findDifferingPath(paths: readonly string[], folders: readonly string[]): string | undefined {
  return paths.find((path) => {
    const places = [...new Set(folders.map((folder) => resolve(folder, path)))].filter((each) => existsSync(each));
    const [first, ...others] = places.length > 1 ? places.map((each) => readFileSync(each)) : [];
    return others.some((other) => !first?.equals(other));
  });
}
