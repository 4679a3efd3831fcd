// kubemoor writes no iptables rules of its own. It reads other programs' rules, and removes kube-proxy's.
import { hasKernelReason } from "./errors.js";
import { loadedLegacyTables } from "./legacy-iptables.js";
import { run } from "./run.js";

export type IptablesBackend = `${"iptables" | "ip6tables"}-${"nft" | "legacy"}`;

/** Lists a legacy backend only if it is loaded, since reading it would load its modules on a machine that has never used them. */
export function iptablesBackendsInUse(): IptablesBackend[] {
  return [
    "iptables-nft",
    "ip6tables-nft",
    ...(loadedLegacyTables(4).length > 0 ? (["iptables-legacy"] as const) : []),
    ...(loadedLegacyTables(6).length > 0 ? (["ip6tables-legacy"] as const) : []),
  ];
}

/** Reads a backend's ruleset, in the format that `restoreIptables` takes. It is empty if the backend is not installed. */
export async function saveIptables(backend: IptablesBackend): Promise<string> {
  try {
    return await run(`${backend}-save`, []);
  } catch (error) {
    if (hasKernelReason(error, "not-installed")) return "";
    throw error;
  }
}

/** Applies changes on top of the present ruleset, and flushes no table. */
export async function restoreIptables(backend: IptablesBackend, changes: string): Promise<void> {
  await run(`${backend}-restore`, ["--noflush", "--wait"], changes);
}

export function iptablesChains(ruleset: string): string[] {
  return Array.from(ruleset.matchAll(/^:(\S+)/gm), ([, chain = ""]) => chain);
}
