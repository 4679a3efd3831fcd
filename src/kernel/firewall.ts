import { hasForwardDropPolicy, iptablesBackendsInUse, iptablesChains, saveIptables } from "./iptables.js";
import { withNftables } from "./nftables/client.js";

export interface Firewall {
  /** These have a forward chain whose policy is drop. Each is an nftables table, as in "table ip filter", or "iptables-legacy". */
  readonly droppingForwarded: readonly string[];
  readonly chainNames: readonly string[];
}

/** Reads the chains of nftables, which include those of iptables-nft, and the chains of iptables-legacy. */
export async function readFirewall(): Promise<Firewall> {
  const chains = await withNftables((client) => client.listAllChains());
  const legacy = iptablesBackendsInUse().includes("iptables-legacy")
    ? await saveIptables("iptables-legacy").catch(() => "")
    : "";
  const droppingTables = new Set(
    chains.flatMap(({ table, dropsForwarded }) => (dropsForwarded ? `table ${table}` : [])),
  );
  return {
    droppingForwarded: [...droppingTables, ...(hasForwardDropPolicy(legacy) ? ["iptables-legacy"] : [])],
    chainNames: [...chains.map(({ name }) => name), ...iptablesChains(legacy)],
  };
}
