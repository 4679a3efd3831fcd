import type { Socket } from "node:net";
import { canonicalIp, type Endpoint, isLoopback } from "../../base/address.js";

export interface SocketEnds {
  readonly local: Endpoint;
  readonly remote: Endpoint;
}

/** Returns undefined for a socket that was reset before anyone asked. */
export function endsOf({ localAddress, localPort, remoteAddress, remotePort }: Socket): SocketEnds | undefined {
  const local = endpointOf(localAddress, localPort);
  const remote = endpointOf(remoteAddress, remotePort);
  return local && remote && { local, remote };
}

/** A program that dials one of its machine's own addresses gets that address as its source. */
export function isWithinThisMachine({ local, remote }: SocketEnds): boolean {
  return isLoopback(remote.host) || remote.host === local.host;
}

function endpointOf(address: string | undefined, port: number | undefined): Endpoint | undefined {
  const host = canonicalIp(address?.split("%")[0] ?? "");
  return host && port ? { host, port } : undefined;
}
