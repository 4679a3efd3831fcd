// What `node-ip` keeps on disk: its last choice, and the kubelet's environment file.
import { mkdir, realpath, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { readAddressList, writeAddressList } from "../api/node-addresses.js";
import { ConfigError } from "../base/errors.js";
import { MissingFileError, readText, writeAtomically } from "../base/files.js";

const VARIABLE = "KUBELET_NODE_IP";

const stateFile = (dir: string): string => join(dir, "node-ip.json");

/** A file that cannot be understood is an error, since choosing afresh could move the node. */
export async function recall(stateDir: string): Promise<string[]> {
  const text = await readIfThere(stateFile(stateDir));
  const { addresses, fault } = text === undefined ? { addresses: [], fault: undefined } : readAddressList(text);
  if (fault) throw new ConfigError(`${stateFile(stateDir)} ${fault}; --forget replaces it`);
  return addresses;
}

export function remember(stateDir: string, addresses: readonly string[]): Promise<void> {
  return update(stateFile(stateDir), () => `${writeAddressList(addresses)}\n`);
}

/** The file may be one that the kubelet's package owns, so its other lines stay. */
export function writeEnvFile(path: string, addresses: readonly string[]): Promise<void> {
  return update(path, (text) => {
    const others = text.replace(new RegExp(`^[ \\t]*${VARIABLE}[ \\t]*=.*(\\r?\\n|$)`, "gm"), "");
    return `${others}${/[^\n]$/.test(others) ? "\n" : ""}${VARIABLE}=${addresses.join()}\n`;
  });
}

async function update(given: string, change: (text: string) => string): Promise<void> {
  const before = await readIfThere(given);
  const after = change(before ?? "");
  if (after === before) return;
  await mkdir(dirname(given), { recursive: true });
  if (before === undefined) return writeAtomically(given, after, { mode: 0o644 });
  await writeAtomically(await realpath(given), after, await stat(given));
}

function readIfThere(path: string): Promise<string | undefined> {
  return readText(path).catch((error: unknown) =>
    error instanceof MissingFileError ? undefined : Promise.reject(error),
  );
}
