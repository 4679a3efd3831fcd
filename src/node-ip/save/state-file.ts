// The state file holds the last choice, so that a node keeps its address across reboots.
import { join } from "node:path";
import { readAddressList, writeAddressList } from "../../api/annotations/node-addresses.js";
import { ConfigError } from "../../base/errors.js";
import { readTextIfExists, replaceFile } from "../../base/files.js";

export const stateFilePath = (dir: string): string => join(dir, "node-ip.json");

/** A file that cannot be understood is an error, since choosing afresh could move the node. */
export async function readStateFile(stateDir: string): Promise<string[]> {
  const text = await readTextIfExists(stateFilePath(stateDir));
  const { addresses, error } = text === undefined ? { addresses: [], error: undefined } : readAddressList(text);
  if (error) throw new ConfigError(`the state file ${stateFilePath(stateDir)} ${error}; --forget replaces it`);
  return addresses;
}

export async function writeStateFile(stateDir: string, addresses: readonly string[]): Promise<void> {
  const path = stateFilePath(stateDir);
  const before = await readTextIfExists(path);
  const text = `${writeAddressList(addresses)}\n`;
  if (text !== before) await replaceFile(path, before, text);
}
