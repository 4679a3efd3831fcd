import { updateFile } from "./update-file.js";

const VARIABLE = "KUBELET_NODE_IP";

/** The file may be one that the kubelet's package owns, so its other lines stay. */
export function writeEnvFile(path: string, addresses: readonly string[]): Promise<void> {
  return updateFile(path, (text) => {
    const others = text.replace(new RegExp(`^[ \\t]*${VARIABLE}[ \\t]*=.*(\\r?\\n|$)`, "gm"), "");
    return `${others}${/[^\n]$/.test(others) ? "\n" : ""}${VARIABLE}=${addresses.join()}\n`;
  });
}
