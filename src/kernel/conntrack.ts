import { canonicalIp, type Endpoint } from "../base/address.js";
import { type Family, familyOf } from "../base/subnet.js";
import { KernelError, run } from "./run.js";

/** A connection that the kernel tracks. */
export interface TrackedFlow {
  readonly client: Endpoint;
  /** Where the client sent it. */
  readonly frontend: Endpoint;
  /** Where it really goes, after NAT. */
  readonly backend: Endpoint;
}

const ENTRY = / src=(\S+) dst=(\S+) sport=(\d+) dport=(\d+) .*?src=(\S+) dst=\S+ sport=(\d+)/;
/** States in which a client may still be waiting for something. */
const OPEN = / (SYN_RECV|ESTABLISHED) /;

/** The open TCP connections that were made to `front`. */
export async function listFlows(frontend: Endpoint): Promise<TrackedFlow[]> {
  const lines = (await run("conntrack", ["-L", ...matching("tcp", frontend)])).split("\n");
  return lines.flatMap((line) => (OPEN.test(line) && readFlow(line)) || []);
}

/** Forgets where TCP connections to `front` were sent, if that was `backend`. Their next packet meets the rules afresh. */
export async function forgetFlows(frontend: Endpoint, backend: Endpoint, which: "all" | "unanswered"): Promise<void> {
  await forget([...matching("tcp", frontend), ...(which === "unanswered" ? ["--state", "SYN_SENT"] : [])], backend);
}

/** A busy node has millions, so they are not collected. */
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
    // It counts finding nothing as a failure.
    if (!(error instanceof KernelError && error.stderr.includes(" 0 flow entries"))) throw error;
  }
}

function matching(protocol: "tcp" | "udp", { host, port }: Endpoint): string[] {
  return ["--family", `ipv${familyOf(host)}`, "--proto", protocol, "--orig-dst", host, "--orig-port-dst", String(port)];
}
