// What kube-proxy leaves in the kernel when it stops, in any of its modes.
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { hasTable, KUBE_PROXY_TABLES, removal, transact } from "../kernel/nftables/nft.js";
import { type Iptables, KernelError, MissingToolError, run } from "../kernel/run.js";

const IPVS_LINK = "kube-ipvs0";
const IPVS_CONNECTIONS = "/proc/net/ip_vs_conn";
/** Not KUBE-FIREWALL, KUBE-KUBELET-CANARY or KUBE-IPTABLES-HINT, which are the kubelet's, nor kube-router's. */
const CHAIN =
  /^KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|NODE-PORT|POSTROUTING|MARK-MASQ|FORWARD|PROXY-(CANARY|FIREWALL)|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|IPVS(-OUT)?-FILTER|(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z2-7]{16})$/;

export interface Leftover {
  readonly what: string;
  /** Why removing it would break something. */
  readonly danger?: string;
  remove(): Promise<void>;
}

export async function findLeftovers(): Promise<Leftover[]> {
  const found = await Promise.all([...KUBE_PROXY_TABLES.map(inNftables), ...iptablesInUse().map(inIptables), inIpvs()]);
  return found.flat();
}

/** Only processes that this one can see count, so in a container it needs the host's process namespace. */
export function isKubeProxyRunning(): boolean {
  const ours = readlinkSync("/proc/self/ns/net");
  return readdirSync("/proc").some((pid) => {
    try {
      return (
        readFileSync(`/proc/${pid}/comm`, "utf8") === "kube-proxy\n" && readlinkSync(`/proc/${pid}/ns/net`) === ours
      );
    } catch {
      // It has ended, or is not a process.
      return false;
    }
  });
}

async function inNftables(table: (typeof KUBE_PROXY_TABLES)[number]): Promise<Leftover[]> {
  if (!(await hasTable(table))) return [];
  return [{ what: `table ${table}`, remove: () => transact(removal(table)) }];
}

/** Running the legacy tools would load their modules on a machine that has never used them. */
function iptablesInUse(): Iptables[] {
  const legacy = (["iptables", "ip6tables"] as const).filter((name) =>
    existsSync(`/proc/net/${name.replace("tables", "_tables")}_names`),
  );
  return ["iptables-nft", "ip6tables-nft", ...legacy.map((name) => `${name}-legacy` as const)];
}

async function inIptables(tool: Iptables): Promise<Leftover[]> {
  const saved = await run(`${tool}-save`, []).catch((error: unknown) => {
    if (error instanceof MissingToolError) return "";
    throw error;
  });
  const { script, chains } = iptablesRemoval(saved);
  if (chains === 0) return [];
  const isRelied = /^:FORWARD DROP/m.test(saved) && /^:KUBE-FORWARD /m.test(saved);
  return [
    {
      what: `${chains} chains of ${tool}`,
      danger: isRelied
        ? `${tool}'s FORWARD policy is DROP, and kube-proxy's KUBE-FORWARD chain may be what lets Service traffic through`
        : undefined,
      remove: async () => void (await run(`${tool}-restore`, ["--noflush", "--wait"], { input: script })),
    },
  ];
}

/** From what iptables-save printed, a script that removes kube-proxy's chains and the jumps to them, and nothing else. */
export function iptablesRemoval(saved: string): { script: string; chains: number } {
  const tables = saved.split(/^(?=\*)/m).flatMap((section) => {
    const lines = section.split("\n");
    const chains = lines.flatMap((line) => /^:(\S+)/.exec(line)?.[1] ?? []).filter((name) => CHAIN.test(name));
    const jumps = lines.filter((line) => {
      const [, from = "", to = ""] = /^-A (\S+) .*-[jg] (\S+)$/.exec(line) ?? [];
      return CHAIN.test(to) && !CHAIN.test(from);
    });
    // Another program may jump to one, as the portmap plugin does to KUBE-MARK-MASQ. That chain then stays.
    const isOwn = (jump: string): boolean => /^-A (INPUT|OUTPUT|FORWARD|PREROUTING|POSTROUTING) /.test(jump);
    const borrowed = jumps.filter((jump) => !isOwn(jump)).map((jump) => jump.split(" ").at(-1));
    const unused = chains.filter((name) => !borrowed.includes(name));
    const script = [
      lines[0],
      ...unused.map((name) => `:${name} - [0:0]`),
      ...jumps.filter(isOwn).map((jump) => jump.replace("-A", "-D")),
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
  try {
    await run("ip", ["link", "show", IPVS_LINK]);
  } catch (error) {
    if (error instanceof KernelError && error.stderr.includes("does not exist")) return [];
    throw error;
  }
  const remove = async (): Promise<void> => void (await run("ip", ["link", "delete", IPVS_LINK]));
  // Connections that IPVS took on never meet our rules, and need their ClusterIP to stay on that link.
  const open = existsSync(IPVS_CONNECTIONS)
    ? readFileSync(IPVS_CONNECTIONS, "utf8").match(/ ESTABLISHED /g)?.length
    : 0;
  const danger = open ? `${open} connections still go through IPVS, and would be cut` : undefined;
  return [{ what: `link ${IPVS_LINK}; \`ipvsadm --clear\` removes its virtual servers`, danger, remove }];
}
