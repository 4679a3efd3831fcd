// What the kernel should do with the `kubernetes` ClusterIP, as a value and as nftables text.
import { isIP, isIPv6 } from "node:net";
import { type HealthState, isOut } from "../../apiservers/picker/order.js";
import { type Endpoint, formatEndpoint, isLoopback } from "../../base/address.js";
import { SECOND } from "../../base/time/clock.js";
import { removal, TABLES } from "../../kernel/nftables/nft.js";
import { SERVICE_PORT } from "../own-address.js";

/** kube-proxy's destination NAT is at -100 in both its modes, and the first chain to translate a connection wins. */
const BEFORE_SERVICE_PROXIES = -120;
const AFTER_SERVICE_PROXIES = -80;
/** Ours comes after their source NAT at 100, so that they clear their own packet marks. */
const AFTER_OTHER_MASQUERADING = 120;

export interface ClusterIpRule {
  readonly ip: string;
  /** Connections go here while the balancer renews its lease. */
  readonly target: Endpoint;
  /** They go to these once the lease has run out, unless a service proxy takes them. Nothing probes then, so all replicas share them. */
  readonly fallbacks: readonly Endpoint[];
}

/** `order` is best first. The result is undefined if no replica can be a backend for this address. */
export function planRule(
  ip: string,
  order: readonly { readonly endpoint: Endpoint; readonly state: HealthState }[],
): ClusterIpRule | undefined {
  // NAT cannot change the family, and pods cannot reach the host's loopback or a link-local zone.
  const usable = order.filter(
    ({ endpoint: { host } }) => isIP(host) === isIP(ip) && !isLoopback(host) && !host.includes("%"),
  );
  const [best] = usable;
  if (!best) return undefined;
  const working = usable.filter(({ state }) => !isOut(state));
  const fallbacks = (working.length > 0 ? working : usable).map(({ endpoint }) => endpoint);
  return {
    ip,
    target: best.endpoint,
    fallbacks: fallbacks.toSorted((a, b) => formatEndpoint(a).localeCompare(formatEndpoint(b))),
  };
}

/** A transaction that replaces the whole table. */
export function renderRule({ ip, target, fallbacks }: ClusterIpRule, leaseMs: number): string[] {
  const [family, type] = isIPv6(ip) ? ["ip6", "ipv6_addr"] : ["ip", "ipv4_addr"];
  const translate = (to: Endpoint): string => `meta l4proto tcp dnat ${family} to ${formatEndpoint(to)}`;
  const entryChains = (name: string, priority: number, address: string): string[] =>
    ["prerouting", "output"].map(
      (hook) =>
        `chain ${name}_${hook} { type nat hook ${hook} priority ${priority}; ${family} daddr ${address} tcp dport ${SERVICE_PORT} goto ${name}; }`,
    );
  // Each rule takes one in however many replicas are left, which gives all an equal share.
  const shares = fallbacks.map(
    (to, index) =>
      (index < fallbacks.length - 1 ? `numgen random mod ${fallbacks.length - index} == 0 ` : "") + translate(to),
  );

  return [
    ...removal(TABLES.balancer),
    `table ${TABLES.balancer} {`,
    `set lease { type ${type}; flags timeout; }`,
    `chain leased { ${translate(target)}; }`,
    `chain fallback { ${shares.join("; ")}; }`,
    ...entryChains("leased", BEFORE_SERVICE_PROXIES, "@lease"),
    ...entryChains("fallback", AFTER_SERVICE_PROXIES, ip),
    // The source was chosen for the route to the ClusterIP, or is a pod's. The replica may have no way back to either.
    `chain postrouting { type nat hook postrouting priority ${AFTER_OTHER_MASQUERADING};`,
    `meta l4proto tcp ct status dnat ct original ${family} daddr ${ip} ct original proto-dst ${SERVICE_PORT} oifname != "lo" masquerade fully-random; }`,
    "}",
    ...renderRenewal(ip, leaseMs),
  ];
}

export function renderRenewal(ip: string, leaseMs: number): string[] {
  return [
    `flush set ${TABLES.balancer} lease`,
    `add element ${TABLES.balancer} lease { ${ip} timeout ${Math.ceil(leaseMs / SECOND)}s }`,
  ];
}
