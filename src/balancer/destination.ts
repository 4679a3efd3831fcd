// The one rule for where a kubeconfig points, which `check`, `adopt` and the balancer's report share. It does no I/O.
import { type Endpoint, isLoopback, isWildcard } from "../base/address.js";

export type Destination = "balancer" | "own apiserver" | "elsewhere";

export interface LocalServers {
  readonly listeners: readonly Endpoint[];
  /** A local address is not enough for these. It may be a local HAProxy's, or a virtual IP that this node holds for now. */
  readonly ownApiservers: readonly Endpoint[];
}

/** `ips` are those that the server's name resolves to, since /etc/hosts may lead it to the listener. */
export function destinationOf(server: Endpoint, local: LocalServers, ips: readonly string[] = []): Destination {
  const isOnLoopback = ips.length > 0 ? ips.every(isLoopback) : isLoopback(server.host);
  const isNamed = ({ host, port }: Endpoint): boolean => port === server.port && (isOnLoopback || host === server.host);
  if (local.listeners.some(isNamed)) return "balancer";
  return local.ownApiservers.some(isNamed) ? "own apiserver" : "elsewhere";
}

/** Gives the listener that kubeconfigs name. One on loopback comes first, since that address means the same on every node. */
export function chooseListener(listeners: readonly Endpoint[]): Endpoint {
  const chosen = listeners.find(({ host }) => isLoopback(host) || isWildcard(host)) ?? listeners[0];
  if (!chosen) throw new Error("the balancer has no listener to point the kubeconfig at; give one with --listen");
  return isWildcard(chosen.host) ? { host: chosen.host === "::" ? "::1" : "127.0.0.1", port: chosen.port } : chosen;
}
