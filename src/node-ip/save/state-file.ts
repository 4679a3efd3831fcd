// The state file holds each sure choice with the inputs that it was made from, so that a node keeps its address across reboots.
import { rm } from "node:fs/promises";
import { join } from "node:path";
import * as z from "zod";
import { readAddressList } from "../../api/annotations/node-addresses.js";
import { ConfigError } from "../../base/errors.js";
import { readTextIfExists, replaceFile } from "../../base/files.js";
import { StoredFormat } from "../../base/stored-format.js";
import { isRoutable, storedIp } from "../../base/subnet.js";
import type { EarlierChoice } from "../choose/review.js";

export interface SavedChoice extends EarlierChoice {
  /** The flags that selected it. A choice from before 0.3.0 has none, and stands in for any that are not in the file. */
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
/**
 * `addresses` are the kubelet's. Releases before 0.3.0 wrote and read only those, and refuse a higher version, which would keep the
 * kubelet from starting after a downgrade.
 */
const FORMAT = new StoredFormat<{ addresses: readonly string[]; choices?: readonly SavedChoice[] | undefined }>(
  1,
  z.object({ addresses: z.array(z.string()), choices: z.array(savedChoice).optional() }),
);

export const stateFilePath = (dir: string): string => join(dir, "node-ip.json");

/** `error` completes a sentence that starts with the file's name. */
export function parseStateFile(text: string): { choices: readonly SavedChoice[]; error?: string } {
  const stored = FORMAT.readJson(text);
  if (stored.value?.choices) return { choices: stored.value.choices };
  if (stored.fault === "newer") return { choices: [], error: "was written by a newer kubemoor" };
  const { addresses, error } = readAddressList(text);
  if (stored.fault || error)
    return { choices: [], error: `is damaged (${stored.fault ? stored.detail : `it ${error}`})` };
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
  kubeletInputs: string | undefined,
): Promise<void> {
  const path = stateFilePath(stateDir);
  const before = await readTextIfExists(path);
  const choices = change(before === undefined ? [] : parseStateFile(before).choices);
  const ipsOf = ({ addresses }: SavedChoice): string[] => addresses.map(({ ip }) => ip);
  const earlier = readAddressList(before ?? "").addresses.join();
  const kubelets =
    choices.find(({ inputs }) => inputs !== undefined && inputs === kubeletInputs) ??
    choices.find((choice) => ipsOf(choice).join() === earlier) ??
    choices[0];
  if (!kubelets) return rm(path, { force: true });
  const text = `${JSON.stringify(FORMAT.withVersion({ addresses: ipsOf(kubelets), choices }), null, 2)}\n`;
  if (text !== before) await replaceFile(path, before, text);
}
