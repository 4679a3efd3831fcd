// A node's chosen addresses are stored in this format, both in its state file and in an annotation on its Node.
import * as z from "zod";
import { isRoutable, storedIp } from "../../base/subnet.js";

export const ADDRESSES_ANNOTATION = "kubemoor.io/node-addresses";
const VERSION = 1;
const MAX_ADDRESSES = 8;

const schema = z.object({ version: z.number(), addresses: z.array(z.string()).min(1).max(MAX_ADDRESSES).optional() });

export function writeAddressList(addresses: readonly string[]): string {
  return JSON.stringify({ version: VERSION, addresses });
}

/** `error` completes a sentence that starts with the name of the file or annotation. */
export function readAddressList(text: string): { addresses: string[]; error?: string } {
  const { version, addresses: texts = [] } = schema.safeParse(parseJson(text)).data ?? {};
  if (version !== undefined && version > VERSION) return { addresses: [], error: "was written by a newer kubemoor" };
  const addresses = texts.flatMap((each) => storedIp(each) ?? []).filter(isRoutable);
  const isValid = version === VERSION && addresses.length > 0 && addresses.length === texts.length;
  return isValid
    ? { addresses }
    : { addresses: [], error: `is not valid: it should be like ${writeAddressList(["10.0.0.5"])}` };
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
