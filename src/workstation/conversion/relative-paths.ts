// A client starts a relative path at its kubeconfig's folder, and does not tell its plugin which that is. So a converted entry names
// each file in full, and the private file keeps the paths as they were written.
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, isAbsolute, resolve } from "node:path";
import { ConfigError } from "../../base/errors.js";
import { isMap, type WrittenFields } from "../files/kubeconfig-files.js";
import { PATH_FIELDS } from "../plugin/arguments.js";
import type { PrivateFile } from "../plugin/private-file.js";

type RelativePaths = Readonly<Record<string, string>>;

export function relativePathsOf(kubeconfig: string, user: WrittenFields): RelativePaths | undefined {
  const paths = PATH_FIELDS.map((name): [string, string] => [name, String(user[name] ?? "")]);
  const command = isMap(user.exec) ? String(user.exec.command) : "";
  // A command with no slash is looked up on the PATH.
  if (command.includes("/")) paths.push(["command", command]);
  const relative = paths.filter(([, path]) => path !== "" && !isAbsolute(path));
  for (const [, path] of relative) refuseIfAmbiguous(kubeconfig, path);
  return relative.length > 0 ? Object.fromEntries(relative) : undefined;
}

/** A relative path means what a client would make of it beside `kubeconfig`, unless that leads nowhere. */
export function relativePathsThatHold(kubeconfig: string, privateFile: PrivateFile | undefined): RelativePaths {
  const { relativePaths = {} } = privateFile ?? {};
  const isHere = Object.values(relativePaths).every((path) => existsSync(resolve(dirname(kubeconfig), path)));
  return isHere ? relativePaths : {};
}

/** A client starts a relative path at the name that it was given, and the plugin could follow only one of the two. */
function refuseIfAmbiguous(kubeconfig: string, path: string): void {
  const real = realpathSync(kubeconfig);
  const [one, other] = [resolve(dirname(kubeconfig), path), resolve(dirname(real), path)];
  if (existsSync(one) && existsSync(other) && !readFileSync(one).equals(readFileSync(other)))
    throw new ConfigError(
      `${kubeconfig} is a link to ${real}, and ${path} differs between their folders; make that path absolute`,
    );
}
