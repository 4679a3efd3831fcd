// What the chains that pick a backend have in common.
import { createHash } from "node:crypto";
import { hashOf } from "../../base/hash.js";
import type { NftObject } from "../../kernel/nftables/ruleset/objects.js";
import { jump, type Rule, type Verdict } from "../../kernel/nftables/ruleset/statements.js";
import type { Masquerade } from "../routing/frontends.js";
import type { Service } from "../watch/service.js";

/** A verdict map's element needs a verdict, and the objects to which that verdict refers. */
export interface VerdictTarget {
  readonly verdict: Verdict;
  readonly objects: readonly NftObject[];
}

export const MASQUERADE_MARKING: Readonly<Record<Masquerade, { role: string; rules: readonly Rule[] }>> = {
  "as-configured": { role: "internal", rules: [[jump("mark_as_configured")]] },
  always: { role: "external", rules: [[jump("mark_always")]] },
  "unless-pod": { role: "inside", rules: [[jump("mark_unless_pod")]] },
  never: { role: "outside", rules: [] },
};

/**
 * The kernel walks a set from its start for each 32 kB that it lists, and searches a list for a set's name. So one set for all
 * Services is slow to read, and one for each is slow to write.
 */
const SHARDS = 32;

export function shardOf({ key }: Pick<Service, "key">): number {
  return hashOf(key) % SHARDS;
}

export function digest(texts: readonly string[]): string {
  return createHash("sha256").update(texts.join("\n")).digest("hex").slice(0, 20);
}
