import { existsSync, readFileSync } from "node:fs";
import { canonicalIp, type Endpoint } from "../base/address.js";
import { type Family, familyOf } from "../base/subnet.js";
import { hasKernelReason } from "./errors.js";
import { run } from "./run.js";

/** A connection that the kernel tracks. */
export interface TrackedFlow {
  readonly client: Endpoint;
  /** This is the destination that the client dialled, from the entry's original tuple. */
  readonly frontend: Endpoint;
  /** This is the destination after DNAT, from the entry's reply tuple. */
  readonly backend: Endpoint;
}

const IPVS_CONNECTIONS = "/proc/net/ip_vs_conn";
const ENTRY = / src=(\S+) dst=(\S+) sport=(\d+) dport=(\d+) .*?src=(\S+) dst=\S+ sport=(\d+)/;
/** In these TCP states a client may still be waiting for an answer. */
const OPEN = / (SYN_RECV|ESTABLISHED) /;

/** Lists the open TCP connections that were made to `frontend`. */
export async function listFlows(frontend: Endpoint): Promise<TrackedFlow[]> {
  const lines = (await run("conntrack", ["-L", ...matching("tcp", frontend)])).split("\n");
  return lines.flatMap((line) => (OPEN.test(line) && readFlow(line)) || []);
}

/** Deletes the entries of TCP connections from `frontend` to `backend`, so that their next packet meets the NAT rules again. */
export async function forgetFlows(frontend: Endpoint, backend: Endpoint, which: "all" | "unanswered"): Promise<void> {
  await forget([...matching("tcp", frontend), ...(which === "unanswered" ? ["--state", "SYN_SENT"] : [])], backend);
}

/** A busy node has millions of UDP entries, so they are passed on one at a time. */
export async function eachUdpFlow(family: Family, take: (flow: TrackedFlow) => void): Promise<void> {
  const onLine = (line: string): void => {
    const flow = readFlow(line);
    if (flow) take(flow);
  };
  await run("conntrack", ["-L", "--family", `ipv${family}`, "--proto", "udp"], { onLine });
}

export function forgetUdpFlows(frontend: Endpoint, backend: Endpoint): Promise<void> {
  return forget(matching("udp", frontend), backend);
}

/** Lists the IPv4 connections that were made to `host`, on any port, and that DNAT sent elsewhere. */
export async function listDnatFlows(host: string): Promise<TrackedFlow[]> {
  const lines = (await run("conntrack", ["-L", "--orig-dst", host, "--dst-nat"])).split("\n");
  return lines.flatMap((line) => readFlow(line) ?? []);
}

/** Rejects, with the remedy, if this machine lacks what the other functions here need. */
export async function requireConntrack(): Promise<void> {
  await run("conntrack", ["--version"]);
}

/** Has the kernel load nf_conntrack, which it does when asked for that module's statistics. */
export async function loadConntrackModule(): Promise<void> {
  await run("conntrack", ["--stats"]);
}

/** IPVS tracks its connections in a table of its own. */
export function countEstablishedIpvsConnections(): number {
  if (!existsSync(IPVS_CONNECTIONS)) return 0;
  return readFileSync(IPVS_CONNECTIONS, "utf8").match(/ ESTABLISHED /g)?.length ?? 0;
}

function readFlow(line: string): TrackedFlow | undefined {
  const [, src = "", dst = "", sport, dport, replySrc = "", replySport] = ENTRY.exec(line) ?? [];
  const [client, frontend, backend] = [src, dst, replySrc].map((ip) => (familyOf(ip) === 4 ? ip : canonicalIp(ip)));
  if (!client || !frontend || !backend) return undefined;
  return {
    client: { host: client, port: Number(sport) },
    frontend: { host: frontend, port: Number(dport) },
    backend: { host: backend, port: Number(replySport) },
  };
}

async function forget(filter: readonly string[], { host, port }: Endpoint): Promise<void> {
  try {
    await run("conntrack", ["-D", ...filter, "--reply-src", host, "--reply-port-src", String(port)], { onLine() {} });
  } catch (error) {
    // conntrack fails when no entry matches, which is no failure here.
    if (!hasKernelReason(error, "not-found")) throw error;
  }
}

function matching(protocol: "tcp" | "udp", { host, port }: Endpoint): string[] {
  return ["--family", `ipv${familyOf(host)}`, "--proto", protocol, "--orig-dst", host, "--orig-port-dst", String(port)];
}
