import { isIPv6 } from "node:net";
import { canonicalIp, type Endpoint } from "../base/address.js";
import { KernelError, run } from "./run.js";

/** A TCP connection that the kernel tracks. */
export interface TrackedFlow {
  readonly client: Endpoint;
  /** Where it really goes, after NAT. */
  readonly backend: Endpoint;
}

const ENTRY = / src=(\S+) dst=\S+ sport=(\d+) dport=\d+ .*?src=(\S+) dst=\S+ sport=(\d+)/;
/** States in which a client may still be waiting for something. */
const OPEN = / (SYN_RECV|ESTABLISHED) /;

/** The open connections that were made to `front`. */
export async function listFlows(front: Endpoint): Promise<TrackedFlow[]> {
  const lines = (await run("conntrack", ["-L", ...matching(front)])).split("\n");
  return lines.flatMap((line) => {
    const [, client = "", clientPort, backend = "", backendPort] = (OPEN.test(line) && ENTRY.exec(line)) || [];
    const [clientIp, backendIp] = [canonicalIp(client), canonicalIp(backend)];
    if (!clientIp || !backendIp) return [];
    return [
      { client: { host: clientIp, port: Number(clientPort) }, backend: { host: backendIp, port: Number(backendPort) } },
    ];
  });
}

/** Forgets where connections to `front` were sent, if that was `backend`. Their next packet meets the rules afresh. */
export async function forgetFlows(front: Endpoint, backend: Endpoint, which: "all" | "unanswered"): Promise<void> {
  const state = which === "unanswered" ? ["--state", "SYN_SENT"] : [];
  try {
    await run("conntrack", [
      "-D",
      ...matching(front),
      "--reply-src",
      backend.host,
      "--reply-port-src",
      String(backend.port),
      ...state,
    ]);
  } catch (error) {
    // It counts finding nothing as a failure.
    if (!(error instanceof KernelError && error.stderr.includes(" 0 flow entries"))) throw error;
  }
}

function matching({ host, port }: Endpoint): string[] {
  return [
    "--family",
    isIPv6(host) ? "ipv6" : "ipv4",
    "--proto",
    "tcp",
    "--orig-dst",
    host,
    "--orig-port-dst",
    String(port),
  ];
}
