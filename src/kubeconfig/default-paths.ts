import { homedir } from "node:os";
import { delimiter, join } from "node:path";

export function splitKubeconfigPaths(text: string): string[] {
  return text.split(delimiter).filter((path) => path !== "");
}

/** Returns the files that kubectl reads when it is given none. */
export function defaultKubeconfigs(): string[] {
  const fromEnv = splitKubeconfigPaths(process.env.KUBECONFIG ?? "");
  return fromEnv.length > 0 ? fromEnv : [homeKubeconfig()];
}

export function homeKubeconfig(): string {
  return join(homedir(), ".kube", "config");
}
