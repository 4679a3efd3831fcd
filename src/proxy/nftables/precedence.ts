// The rules by which the proxy's translation comes before another proxy's only for as long as somebody updates it.
import type { Family } from "../../base/subnet.js";
import { HOUR, SECOND } from "../../base/time/clock.js";
import * as field from "../../kernel/nftables/ruleset/fields.js";
import { chain, element, type NftObject, type NftSet, set } from "../../kernel/nftables/ruleset/objects.js";
import {
  ACCEPT,
  hasBit,
  inSet,
  is,
  isNot,
  notInSet,
  remember,
  type Rule,
  type Verdict,
} from "../../kernel/nftables/ruleset/statements.js";
import { BASE_SETS } from "./base-sets.js";

/** "pinned" needs no lease, and keeps ahead of a stopped kube-proxy's rules that could not be removed. */
export type Precedence = "leased" | "pinned" | "given up";

/** With no other proxy on the node, nothing changes when the lease runs out, so it need not outlast a restart. */
export const LEASE_MS = 30 * SECOND;
/** Even a quiet node has a connection to some Service within this time, so stale rules do not return beside a working proxy. */
const OTHER_PROXY_MS = 24 * HOUR;
/** A packet passes all hooks in microseconds. `passed` must outlast `offered`. */
const SAMPLE_SECONDS = { offered: 1, passed: 5 };
/** A few samples are enough, and `passed` can then never be full, which would look like another proxy's work. */
const MAX_SAMPLES = 16;

/** The chain at -105 comes after the balancer's rule at -120, and before kube-proxy's rules at -100. */
const LEASED_PRIORITY = -105;
/** The chain at -90 comes after kube-proxy's rules, and before the balancer's fallback at -80. */
const FALLBACK_PRIORITY = -90;
/** The chain at 98 comes before any masquerading, which would change the source. */
const BEFORE_SNAT_PRIORITY = 98;

const LEASE: NftSet = { ...set("lease", [field.PROTOCOL]), elementTimeoutMs: LEASE_MS };
/** The set has an element while another proxy is seen to serve this node. */
const OTHER_PROXY: NftSet = { ...set("other_proxy", [field.constant(0)]), isFilledByPackets: true };

/** Renewing these restarts the lease, and forgets the other proxy, which may have gone since. */
export const RENEWED_SETS = [LEASE.name, OTHER_PROXY.name];

/**
 * Our rules go on serving after the lease, but only what no other proxy has taken. That would still include a Service that has since
 * lost its endpoints. So a few connections to Services are followed: if one is translated between our two chains, we stand aside.
 */
export function precedenceObjects(
  family: Family,
  precedence: Precedence,
  translateAt: (hook: "prerouting" | "output") => Verdict,
): NftObject[] {
  const client = [field.SOURCE[family], field.SOURCE_PORT];
  const offered: NftSet = { ...set("offered", client), isFilledByPackets: true, size: MAX_SAMPLES };
  const passed: NftSet = { ...set("passed", client), isFilledByPackets: true };
  const entryChains = (["prerouting", "output"] as const).flatMap((hook) => {
    const first = [
      precedence === "pinned" ? [translateAt(hook)] : [inSet(LEASE), translateAt(hook)],
      ...sampledDestinations(family).map((match) => [...match, remember(offered, SAMPLE_SECONDS.offered)]),
    ];
    const fallback = [
      [inSet(offered), remember(passed, SAMPLE_SECONDS.passed)],
      ...standingAside(family, precedence),
      [translateAt(hook)],
    ];
    return [
      chain(`translate_${hook}`, first, { name: hook, priority: LEASED_PRIORITY }),
      chain(`fallback_${hook}`, fallback, { name: hook, priority: FALLBACK_PRIORITY }),
    ];
  });
  const wasTranslatedBetween = [hasBit(field.CONNTRACK_STATUS, "dnat"), inSet(offered), notInSet(passed)];
  const protocols = precedence === "given up" ? [] : (["tcp", "udp", "sctp"] as const);
  return [
    LEASE,
    OTHER_PROXY,
    offered,
    passed,
    ...protocols.map((protocol) => element(LEASE, field.PROTOCOL.type.pack(protocol))),
    ...entryChains,
    chain("notice_other_proxy", [[...wasTranslatedBetween, remember(OTHER_PROXY, OTHER_PROXY_MS / SECOND)]], {
      name: "postrouting",
      priority: BEFORE_SNAT_PRIORITY,
    }),
  ];
}

/** Only a service proxy translates these. A hostPort may have a load balancer's address, if that is the node's own. */
function sampledDestinations(family: Family): Rule[] {
  const { clusterIps, loadBalancerIps, servedNodePorts } = BASE_SETS[family];
  return [
    [inSet(clusterIps)],
    [inSet(loadBalancerIps), isNot(field.DESTINATION_TYPE, "local")],
    [inSet(servedNodePorts), is(field.DESTINATION_TYPE, "local")],
  ];
}

/** Returns the rules that end a chain for a packet that is another proxy's. IPVS comes after every chain, and makes each ClusterIP local. */
export function standingAside(family: Family, precedence: Precedence): Rule[] {
  if (precedence === "pinned") return [];
  return [
    [inSet(OTHER_PROXY), ACCEPT],
    [notInSet(LEASE), inSet(BASE_SETS[family].clusterIps), is(field.DESTINATION_TYPE, "local"), ACCEPT],
  ];
}
