// Finds what kube-proxy leaves in the kernel when it stops, in any of its modes.
import type { Family } from "../../base/subnet.js";
import { countOf } from "../../base/text.js";
import { countEstablishedIpvsConnections } from "../../kernel/conntrack.js";
import {
  type IptablesBackend,
  iptablesBackendsInUse,
  iptablesChains,
  restoreIptables,
  saveIptables,
} from "../../kernel/iptables.js";
import { hasLegacyChain, loadedLegacyTables } from "../../kernel/legacy-iptables.js";
import { deleteLink, hasLink } from "../../kernel/links.js";
import { deleteTable, existingTables, withNftables } from "../../kernel/nftables/client.js";
import { KUBE_PROXY_TABLES } from "../../kernel/nftables/tables.js";

export const IPVS_LINK = "kube-ipvs0";
/** In iptables mode, every connection that kube-proxy translates passes through this chain. */
export const IPTABLES_ENTRY_CHAIN = "KUBE-SERVICES";
/** The pattern leaves out kube-router's chains and the kubelet's: KUBE-FIREWALL, KUBE-KUBELET-CANARY and KUBE-IPTABLES-HINT. */
const KUBE_PROXY_CHAIN =
  /^KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|NODE-PORT|POSTROUTING|MARK-MASQ|FORWARD|PROXY-(CANARY|FIREWALL)|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|IPVS(-OUT)?-FILTER|(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z2-7]{16})$/;

export interface Leftover {
  /** The name is that of the kernel object, as in "table ip kube-proxy". */
  readonly name: string;
  /** `danger` says what removing the object now would break. */
  readonly danger?: string;
  /** The operator has this left to do once the object is removed. */
  readonly nextStep?: string;
  remove(): Promise<void>;
}

export async function findLeftovers(): Promise<Leftover[]> {
  return (await Promise.all([inNftables(), ...iptablesBackendsInUse().map(inIptables), inIpvs()])).flat();
}

async function inNftables(): Promise<Leftover[]> {
  const tables = await existingTables(KUBE_PROXY_TABLES);
  return tables.map((table) => ({ name: `table ${table}`, remove: () => deleteTable(table) }));
}

async function inIptables(backend: IptablesBackend): Promise<Leftover[]> {
  const saved = await saveIptables(backend);
  const { script, chains } = iptablesRemoval(saved);
  if (saved === "" && (await hasChainsInKernel(backend)))
    throw new Error(
      `kube-proxy has chains in ${backend}, which cannot be read or removed since ${backend}-save is not installed; install the iptables package`,
    );
  if (chains === 0) return [];
  return [
    {
      name: `${countOf(chains, "chain")} of ${backend}`,
      remove: () => restoreIptables(backend, script),
    },
  ];
}

async function hasChainsInKernel(backend: IptablesBackend): Promise<boolean> {
  const family: Family = backend.startsWith("ip6") ? 6 : 4;
  if (backend.endsWith("legacy"))
    return loadedLegacyTables(family).some((table) => hasLegacyChain(family, table, IPTABLES_ENTRY_CHAIN));
  const chains = await withNftables((client) => client.listAllChains());
  return chains.some(
    ({ table, name }) => table.startsWith(family === 6 ? "ip6 " : "ip ") && name === IPTABLES_ENTRY_CHAIN,
  );
}

/** Gives the changes to a saved ruleset that remove kube-proxy's chains and the jumps to them, and nothing else. */
export function iptablesRemoval(saved: string): { script: string; chains: number } {
  const tables = saved.split(/^(?=\*)/m).flatMap((section) => {
    const lines = section.split("\n");
    const chains = iptablesChains(section).filter((name) => KUBE_PROXY_CHAIN.test(name));
    const jumps = lines.filter((line) => {
      const [, from = "", to = ""] = /^-A (\S+) .*-[jg] (\S+)$/.exec(line) ?? [];
      return KUBE_PROXY_CHAIN.test(to) && !KUBE_PROXY_CHAIN.test(from);
    });
    // Another program may jump to a chain of kube-proxy's, as the portmap plugin does to KUBE-MARK-MASQ. That chain then stays.
    const isFromBuiltInChain = (jump: string): boolean =>
      /^-A (INPUT|OUTPUT|FORWARD|PREROUTING|POSTROUTING) /.test(jump);
    const usedByOthers = jumps.filter((jump) => !isFromBuiltInChain(jump)).map((jump) => jump.split(" ").at(-1));
    const unused = chains.filter((name) => !usedByOthers.includes(name));
    const script = [
      lines[0],
      ...unused.map((name) => `:${name} - [0:0]`),
      ...jumps.filter(isFromBuiltInChain).map((jump) => jump.replace("-A", "-D")),
      ...unused.map((name) => `-X ${name}`),
      "COMMIT\n",
    ];
    return unused.length > 0 ? [{ script: script.join("\n"), chains: unused.length }] : [];
  });
  return {
    script: tables.map(({ script }) => script).join(""),
    chains: tables.reduce((sum, { chains }) => sum + chains, 0),
  };
}

async function inIpvs(): Promise<Leftover[]> {
  if (!(await hasLink(IPVS_LINK))) return [];
  // A connection that IPVS accepted never meets our rules, and needs its ClusterIP to stay on that link.
  const open = countEstablishedIpvsConnections();
  return [
    {
      name: `link ${IPVS_LINK}`,
      danger:
        open > 0
          ? `IPVS still carries ${countOf(open, "connection")}, and removing link ${IPVS_LINK} would break them. Wait for them to end.`
          : undefined,
      nextStep: "`ipvsadm --clear` removes its virtual servers",
      remove: () => deleteLink(IPVS_LINK),
    },
  ];
}
