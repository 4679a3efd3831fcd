// What the kernel should do with the `kubernetes` ClusterIP, as a decision and as nftables objects.
import { isIP } from "node:net";
import { type HealthState, isOut, mayServe } from "../../apiservers/picker/order.js";
import { type Endpoint, formatEndpoint, isLoopback } from "../../base/address.js";
import { familyOf } from "../../base/subnet.js";
import { compareText } from "../../base/text.js";
import { SECOND } from "../../base/time/clock.js";
import * as field from "../../kernel/nftables/ruleset/fields.js";
import { chain, element, type NftChain, type NftObject, set } from "../../kernel/nftables/ruleset/objects.js";
import {
  dnat,
  DROP,
  goto,
  hasBit,
  inSet,
  is,
  isNot,
  MASQUERADE,
  oneIn,
  type Statement,
} from "../../kernel/nftables/ruleset/statements.js";
import { SERVICE_PORT } from "../own-address.js";
import { trafficObjects } from "./traffic-sets.js";

/** kube-proxy's destination NAT is at -100 in both its modes, and the first chain to translate a connection wins. */
const BEFORE_SERVICE_PROXIES = -120;
const AFTER_SERVICE_PROXIES = -80;
/** Ours comes after their source NAT at 100, so that they clear their own packet marks. */
const AFTER_OTHER_MASQUERADING = 120;
/** Conntrack, at -200, has judged the packet by then. */
const AFTER_CONNTRACK = -150;

/** The lease set holds the ClusterIP, as an element that times out unless the balancer renews it. */
export const LEASE_SET = "lease";

export interface ClusterIpRule {
  readonly ip: string;
  /** Connections go here while the balancer renews its lease. */
  readonly target: Endpoint;
  /** Without a replica that may serve, the balancer knows no better than a service proxy, and gives the lease up. */
  readonly isLeased: boolean;
  /** Connections are spread over the fallbacks once the lease has run out, since nothing probes then. A service proxy may take them first. */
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
  const isLeased = mayServe(best.state);
  // With no reference replica a dead one stays suspect for good, so then the ones that answer at all are the better guess.
  const working = usable.filter(({ state }) =>
    isLeased ? !isOut(state) : state === "unready" || state === "untrusted",
  );
  const fallbacks = (working.length > 0 ? working : usable).map(({ endpoint }) => endpoint);
  return {
    ip,
    target: best.endpoint,
    isLeased,
    fallbacks: fallbacks.toSorted((a, b) => compareText(formatEndpoint(a), formatEndpoint(b))),
  };
}

/** Gives all that the balancer's table holds. */
export function ruleObjects({ ip, target, isLeased, fallbacks }: ClusterIpRule, leaseMs: number): NftObject[] {
  const family = familyOf(ip);
  const destination = field.DESTINATION[family];
  const lease = { ...set(LEASE_SET, [destination]), elementTimeoutMs: Math.ceil(leaseMs / SECOND) * SECOND };
  const [isFamily, isTcp] = [is(field.IP_VERSION, `ipv${family}`), is(field.PROTOCOL, "tcp")];
  const entryChains = (name: string, priority: number, isAddress: Statement): NftChain[] =>
    (["prerouting", "output"] as const).map((hook) => {
      const rule = [isFamily, isAddress, isTcp, is(field.DESTINATION_PORT, SERVICE_PORT), goto(name)];
      return chain(`${name}_${hook}`, [rule], { name: hook, priority });
    });
  // The source was chosen for the route to the ClusterIP, or is a pod's. The replica may have no way back to either.
  const masquerading = [
    isTcp,
    hasBit(field.CONNTRACK_STATUS, "dnat"),
    is(field.ORIGINAL_DESTINATION[family], ip),
    is(field.ORIGINAL_PORT, SERVICE_PORT),
    isNot(field.OUTPUT_LINK, "lo"),
    MASQUERADE,
  ];
  // A stopping apiserver closes its port and sends its clients away in one instant, before the rule can have moved. If its refusal
  // is lost, a client repeats its SYN, and that finds the next replica. Only a refusal has ACK set and ends its conntrack entry at once.
  const refusal = [
    isTcp,
    hasBit(field.TCP_FLAGS, "rst"),
    hasBit(field.TCP_FLAGS, "ack"),
    hasBit(field.CONNTRACK_STATUS, "dying"),
    is(field.CONNTRACK_DIRECTION, "reply"),
    inSet({ ...lease, key: [field.ORIGINAL_DESTINATION[family]] }),
    is(field.ORIGINAL_PORT, SERVICE_PORT),
    DROP,
  ];
  return [
    lease,
    ...(isLeased ? [element(lease, destination.type.pack(ip))] : []),
    chain("leased", [[isTcp, dnat(target)]]),
    chain(
      "fallback",
      fallbacks.map((to, index) => [...oneIn(fallbacks.length - index), isTcp, dnat(to)]),
    ),
    ...entryChains("leased", BEFORE_SERVICE_PROXIES, inSet(lease)),
    ...entryChains("fallback", AFTER_SERVICE_PROXIES, is(destination, ip)),
    ...(["prerouting", "output"] as const).map((name) =>
      chain(`refusal_${name}`, [refusal], { type: "filter", name, priority: AFTER_CONNTRACK }),
    ),
    chain("postrouting", [masquerading], { name: "postrouting", priority: AFTER_OTHER_MASQUERADING }),
    ...trafficObjects(ip),
  ];
}
