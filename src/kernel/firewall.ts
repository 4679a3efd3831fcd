// Reads enough of other programs' filter rules to tell whether they would block Service traffic. It does not trace a packet:
// a rule that accepts counts wherever it stands, and whichever sources it names.
import type { Family } from "../base/subnet.js";
import { hasKernelReason } from "./errors.js";
import { type IptablesBackend, iptablesBackendsInUse, saveIptables } from "./iptables.js";
import { existingTables, withNftables } from "./nftables/client.js";
import { type TableName, TABLES } from "./nftables/tables.js";
import type { ChainSummary } from "./nftables/wire/listing.js";
import { run } from "./run.js";

export type PortRange = readonly [first: number, last: number];

export interface FilterTable {
  /** The name is that of an nftables table, as in "table ip filter", or of a legacy backend, as in "iptables-legacy". */
  readonly name: string;
  /** The operator changes the table through this program. */
  readonly manager: "iptables" | "ip6tables" | "ufw" | "firewalld" | "nft";
  readonly families: readonly Family[];
  readonly deniesForward: boolean;
  readonly deniesInput: boolean;
  /** `acceptsDnat` and `openTcpPorts` leave out kube-proxy's rules. */
  readonly acceptsDnat: boolean;
  readonly openTcpPorts: readonly PortRange[];
  /** kube-proxy's iptables and IPVS modes accept Service traffic in KUBE-FORWARD. */
  readonly hasKubeForward: boolean;
  /** kube-proxy's iptables mode opens each healthCheckNodePort in KUBE-NODEPORTS. */
  readonly portsOpenedByKubeProxy: readonly number[];
}

export async function readFilterTables(): Promise<FilterTable[]> {
  const chains = await withNftables((client) => client.listAllChains());
  const saved = await Promise.all(
    iptablesBackendsInUse().map(async (backend) => fromIptables(backend, await saveIptables(backend))),
  );
  const isUnread = (table: TableName): boolean => !saved.flat().some(({ name }) => name === `table ${table}`);
  const denying = chains.filter(({ table, drops }) => (drops !== undefined || isFirewalld(table)) && isUnread(table));
  const tables = [...new Set(denying.map(({ table }) => table))];
  return [...saved.flat(), ...(await Promise.all(tables.map((table) => fromNftables(table, denying))))];
}

/** Only the host's nft can turn what the kernel really holds into text. */
export async function listOwnTablesAsText(): Promise<string> {
  const tables = await existingTables(Object.values(TABLES));
  return (await Promise.all(tables.map((table) => run("nft", ["list", "table", ...table.split(" ")])))).join("");
}

export function fromIptables(backend: IptablesBackend, saved: string): FilterTable[] {
  const filter = /^\*filter$.*?^COMMIT$/ms.exec(saved)?.[0];
  if (!filter) return [];
  const tool = backend.startsWith("ip6") ? "ip6tables" : "iptables";
  const accepting = filter.split("\n").filter((line) => line.endsWith("-j ACCEPT"));
  const others = accepting.filter((line) => !line.startsWith("-A KUBE-"));
  const portsIn = (lines: readonly string[]): PortRange[] =>
    lines.flatMap((line) => rangesIn(/-p tcp .*--dports? (\S+)/.exec(line)?.[1]));
  const denies = (chain: string): boolean =>
    new RegExp(`^(:${chain} DROP|-A ${chain} -j (DROP|REJECT))`, "m").test(filter);
  return [
    {
      name: backend.endsWith("legacy") ? backend : `table ${tool.replace("tables", "")} filter`,
      manager: /^:ufw6?-/m.test(filter) ? "ufw" : tool,
      families: [tool === "iptables" ? 4 : 6],
      deniesForward: denies("FORWARD"),
      deniesInput: denies("INPUT"),
      acceptsDnat: others.some((line) => /^-A \S*forward\S* -m conntrack --ctstate \S*DNAT/i.test(line)),
      openTcpPorts: portsIn(others),
      hasKubeForward: /^:KUBE-FORWARD /m.test(filter),
      portsOpenedByKubeProxy: portsIn(accepting.filter((line) => line.startsWith("-A KUBE-NODEPORTS "))).map(
        ([port]) => port,
      ),
    },
  ];
}

async function fromNftables(table: TableName, chains: readonly ChainSummary[]): Promise<FilterTable> {
  // Where nft is not installed, the policies alone are known.
  const listing = await run("nft", ["--numeric-protocol", "list", "table", ...table.split(" ")]).catch(
    (error: unknown) => (hasKernelReason(error, "not-installed") ? "" : Promise.reject(error)),
  );
  const drops = (hook: ChainSummary["drops"]): boolean =>
    chains.some((chain) => chain.table === table && chain.drops === hook);
  const forwardChains = listing.match(/hook forward .*?^\t\}/gms)?.join() ?? "";
  return {
    name: `table ${table}`,
    manager: isFirewalld(table) ? "firewalld" : "nft",
    families: table.startsWith("ip ") ? [4] : table.startsWith("ip6 ") ? [6] : [4, 6],
    deniesForward: drops("forward"),
    // firewalld's policy is accept, and its zones end in a reject.
    deniesInput: drops("input") || isFirewalld(table),
    acceptsDnat: /ct status .*dnat.* accept/.test(forwardChains),
    openTcpPorts: [...listing.matchAll(/tcp dport (\{[^}]*\}|\S+) .*accept/g)].flatMap(([, ports]) => rangesIn(ports)),
    hasKubeForward: chains.some((chain) => chain.table === table && chain.name === "KUBE-FORWARD"),
    portsOpenedByKubeProxy: [],
  };
}

function isFirewalld(table: TableName): boolean {
  return table === "inet firewalld";
}

/** Reads 22,80:90 as iptables writes it, and { 22, 80-90 } as nft does. */
function rangesIn(text: string = ""): PortRange[] {
  return Array.from(text.matchAll(/(\d+)(?:[:-](\d+))?/g), ([, first, last = first]) => [Number(first), Number(last)]);
}

export async function readNftVersion(): Promise<string> {
  const printed = await run("nft", ["--version"]);
  const version = /\bv(\d+(\.\d+)+)/.exec(printed)?.[1];
  if (!version) throw new Error(`nft --version printed no version: ${printed.trim()}`);
  return version;
}
