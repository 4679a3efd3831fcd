import { type Endpoint, isLoopback, isOnThisMachine, isWildcard } from "../base/address.js";

export const SERVICE_PORT = 443;
const SERVICE_NAME = /^kubernetes\.default(\.svc(\..*)?)?\.?$/;

/** An own address leads back to this node's own balancer, or to the rule of a service proxy that may depend on it. */
export interface OwnAddresses {
  readonly listen: readonly Endpoint[];
  readonly serviceIps: readonly (string | undefined)[];
}

export function isOwnAddress({ host, port }: Endpoint, { listen, serviceIps }: OwnAddresses): boolean {
  if (port === SERVICE_PORT && (serviceIps.includes(host) || SERVICE_NAME.test(host))) return true;
  return listen.some((listener) => {
    if (listener.port !== port) return false;
    if (isWildcard(listener.host)) return isWildcard(host) || isOnThisMachine(host);
    return listener.host === host || (isLoopback(listener.host) && (host === "localhost" || isWildcard(host)));
  });
}
