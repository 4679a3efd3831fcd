import { readTextIfExists, replaceFile } from "../../base/files.js";

const VARIABLE = "KUBELET_NODE_IP";

/** The file may be one that the kubelet's package owns, so its other lines stay. */
export async function writeEnvFile(path: string, addresses: readonly string[]): Promise<void> {
  const before = await readTextIfExists(path);
  const others = before?.replace(new RegExp(`^[ \\t]*${VARIABLE}[ \\t]*=.*(\\r?\\n|$)`, "gm"), "") ?? "";
  const text = `${others}${/[^\n]$/.test(others) ? "\n" : ""}${VARIABLE}=${addresses.join()}\n`;
  if (text !== before) await replaceFile(path, before, text);
}
