// The state file holds each sure choice with the inputs that it was made from, so that a node keeps its address across reboots.
import { join } from "node:path";
import * as z from "zod";
import { readAddressList } from "../../api/annotations/node-addresses.js";
import { ConfigError } from "../../base/errors.js";
import { readTextIfExists, replaceFile } from "../../base/files.js";
import { StoredFormat } from "../../base/stored-format.js";
import { isRoutable, storedIp } from "../../base/subnet.js";
import type { EarlierChoice } from "../choose/review.js";

export interface SavedChoice extends EarlierChoice {
  /** The flags that selected it. A choice from format version 1 has none, and stands in for any that are not in the file. */
  readonly inputs?: string | undefined;
}

const savedAddress = z.object({
  ip: z.string().refine((text) => storedIp(text) === text && isRoutable(text), "not a node's address"),
  link: z.string().optional(),
  origin: z.enum(["static", "DHCP", "SLAAC"]).optional(),
});
const savedChoice = z.object({
  inputs: z.string().optional(),
  addresses: z.array(savedAddress).min(1),
  provisionalInBoot: z.string().optional(),
});
const FORMAT = new StoredFormat<{ choices: readonly SavedChoice[] }>(2, z.object({ choices: z.array(savedChoice) }));

export const stateFilePath = (dir: string): string => join(dir, "node-ip.json");

/** `error` completes a sentence that starts with the file's name. */
export function parseStateFile(text: string): { choices: readonly SavedChoice[]; error?: string } {
  const stored = FORMAT.readJson(text);
  if (!stored.fault) return stored.value;
  if (stored.fault === "newer") return { choices: [], error: "was written by a newer kubemoor" };
  // Version 1 was the same as the Node's annotation.
  const { addresses, error } = readAddressList(text);
  if (error) return { choices: [], error: `is damaged (${stored.detail})` };
  return { choices: [{ addresses: addresses.map((ip) => ({ ip })) }] };
}

/** A file that cannot be understood is an error, since choosing afresh could move the node. */
export async function readStateFile(stateDir: string, mayBeReplaced: boolean): Promise<readonly SavedChoice[]> {
  const text = await readTextIfExists(stateFilePath(stateDir));
  if (text === undefined) return [];
  const { choices, error } = parseStateFile(text);
  if (error && !mayBeReplaced)
    throw new ConfigError(`the state file ${stateFilePath(stateDir)} ${error}; --forget replaces it`);
  return choices;
}

/** The file is read again, since another run may have saved its own choice during this one's wait. */
export async function updateStateFile(
  stateDir: string,
  change: (choices: readonly SavedChoice[]) => readonly SavedChoice[],
): Promise<void> {
  const path = stateFilePath(stateDir);
  const before = await readTextIfExists(path);
  const choices = change(before === undefined ? [] : parseStateFile(before).choices);
  const text = `${JSON.stringify(FORMAT.withVersion({ choices }), null, 2)}\n`;
  if (text !== before && (before !== undefined || choices.length > 0)) await replaceFile(path, before, text);
}
