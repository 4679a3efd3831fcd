import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const REPOSITORY = fileURLToPath(new URL("../..", import.meta.url));

/** A built checkout, known only by what its package.json offers. */
export interface Build {
  readonly root: string;
  readonly executable: string;
  /** The declaration file behind each import specifier, relative to `root`. */
  readonly entryPoints: Readonly<Record<string, string>>;
}

interface PackageJson {
  readonly name: string;
  readonly bin: { readonly kubemoor: string };
  readonly exports: Readonly<Record<string, string | { readonly types: string }>>;
}

export function openBuild(root: string): Build {
  const { name, bin, exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8")) as PackageJson;
  const entryPoints = Object.entries(exports).flatMap(([subpath, target]) =>
    typeof target === "string" ? [] : [[join(name, subpath), join(target.types)] as const],
  );
  return { root, executable: join(root, bin.kubemoor), entryPoints: Object.fromEntries(entryPoints) };
}
