// Each `kubemoor run` has a private folder for its command's kubeconfig.
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";

const PREFIX = "kubemoor-run-";

export function folderOfRun(id: string): string {
  return join(tmpdir(), PREFIX + basename(id));
}

export function isFileOfRun(path: string): boolean {
  return basename(dirname(path)).startsWith(PREFIX);
}
