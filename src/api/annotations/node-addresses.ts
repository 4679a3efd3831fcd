// A node's chosen addresses are stored in this format, both in its state file and in an annotation on its Node.
import * as z from "zod";
import { StoredFormat } from "../../base/stored-format.js";
import { isRoutable, storedIp } from "../../base/subnet.js";

export const ADDRESSES_ANNOTATION = "kubemoor.io/node-addresses";
const MAX_ADDRESSES = 8;

const FORMAT = new StoredFormat(1, z.object({ addresses: z.array(z.string()).min(1).max(MAX_ADDRESSES) }));

export function writeAddressList(addresses: readonly string[]): string {
  return JSON.stringify(FORMAT.withVersion({ addresses: [...addresses] }));
}

/** `error` completes a sentence that starts with the name of the file or annotation. */
export function readAddressList(text: string): { addresses: string[]; error?: string } {
  const { value, fault } = FORMAT.readJson(text);
  if (fault === "newer") return { addresses: [], error: "was written by a newer kubemoor" };
  const addresses = value?.addresses.flatMap((each) => storedIp(each) ?? []).filter(isRoutable) ?? [];
  return addresses.length === value?.addresses.length
    ? { addresses }
    : { addresses: [], error: `is not valid: it should be like ${writeAddressList(["10.0.0.5"])}` };
}
