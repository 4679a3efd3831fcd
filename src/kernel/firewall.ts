import { hasForwardDropPolicy, iptablesBackendsInUse, iptablesChains, saveIptables } from "./iptables.js";
import { run } from "./run.js";

export interface Firewall {
  /** These have a forward chain whose policy is drop. Each is an nftables table, as in "table ip filter", or "iptables-legacy". */
  readonly droppingForwarded: readonly string[];
  readonly chainNames: readonly string[];
}

/** Reads the chains of nftables, which include those of iptables-nft, and the chains of iptables-legacy. */
export async function readFirewall(): Promise<Firewall> {
  const nftables = await run("nft", ["list", "chains"]);
  const legacy = iptablesBackendsInUse().includes("iptables-legacy")
    ? await saveIptables("iptables-legacy").catch(() => "")
    : "";
  const droppingTables = nftables
    .split(/^(?=table )/m)
    .filter((table) => /hook forward .*policy drop/.test(table))
    .map((table) => table.split(" {")[0] ?? "");
  return {
    droppingForwarded: [...droppingTables, ...(hasForwardDropPolicy(legacy) ? ["iptables-legacy"] : [])],
    chainNames: [
      ...Array.from(nftables.matchAll(/^\s*chain (\S+)/gm), ([, chain = ""]) => chain),
      ...iptablesChains(legacy),
    ],
  };
}
