import { hashOf, scramble } from "../../base/hash.js";
import type { Packed } from "../../kernel/nftables/ruleset/data-types.js";

/** The step is 2^32 divided by the golden ratio, whose multiples are spread most evenly. */
const PROBE_STEP = 0x9e3779b9;

/**
 * Orders backends so that adding or removing one moves about log N others, where a sorted order would move half. Each takes the
 * first free slot of a sequence that its address gives. The order has no history, so a restart finds the kernel as it wants it.
 */
export function assignSlots(backends: readonly Packed[]): Packed[] {
  const count = backends.length;
  const slots = new Array<Packed>(count).fill("");
  const mask = 2 ** (32 - Math.clz32(count - 1)) - 1;
  for (const backend of backends) {
    for (let probe = hashOf(backend) | 0; ; probe = (probe + PROBE_STEP) | 0) {
      // As in linear hashing, a slot past the end stands for one in the first half, so a longer map keeps nearly all sequences.
      const drawn = scramble(probe) & mask;
      const slot = drawn < count ? drawn : drawn & (mask >> 1);
      if (slots[slot] !== "") continue;
      slots[slot] = backend;
      break;
    }
  }
  return slots;
}
