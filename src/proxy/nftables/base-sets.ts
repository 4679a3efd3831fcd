// The sets and maps that each of the proxy's tables has, and the keys by which a frontend is found in them.
import type { Family } from "../../base/subnet.js";
import { type Packed, PORT } from "../../kernel/nftables/ruleset/data-types.js";
import { DESTINATION, DESTINATION_PORT, PROTOCOL, SOURCE } from "../../kernel/nftables/ruleset/fields.js";
import { map, type NftSet, set } from "../../kernel/nftables/ruleset/objects.js";
import type { Frontend } from "../routing/frontends.js";
import type { Protocol } from "../watch/service.js";

export type FrontendAddress = Pick<Frontend, "family" | "host" | "port">;

/** NodePorts have no address of their own, so they have sets of their own, with shorter keys. */
export interface FrontendSets {
  /** Sends a frontend's connections to the chain that picks a backend. */
  readonly routes: NftSet;
  /** Comes first for pods and the node itself. */
  readonly insideRoutes: NftSet;
  readonly rejected: NftSet;
  /** Lists the UDP frontends that may have conntrack entries. A removed one stays until its entries are cleared. */
  readonly udp: NftSet;
}

export interface BaseSets {
  readonly addresses: FrontendSets;
  readonly nodePorts: FrontendSets;
  readonly sourceRanges: NftSet;
  readonly apiservers: NftSet;
  readonly clusterIps: NftSet;
  /** Before Linux 6.5 a rule cannot ask whether a map has a key, so these two repeat some of `routes`. */
  readonly loadBalancerIps: NftSet;
  readonly servedNodePorts: NftSet;
  readonly hairpins: NftSet;
}

export const BASE_SETS: Readonly<Record<Family, BaseSets>> = { 4: declare(4), 6: declare(6) };

function declare(family: Family): BaseSets {
  const address = DESTINATION[family];
  const nodePort = [PROTOCOL, DESTINATION_PORT];
  const frontend = [address, ...nodePort];
  return {
    addresses: {
      routes: map("fronts", frontend, "verdict"),
      insideRoutes: map("inside_fronts", frontend, "verdict"),
      rejected: set("rejected_fronts", frontend),
      udp: set("udp_fronts", [address, DESTINATION_PORT]),
    },
    nodePorts: {
      routes: map("nodeports", nodePort, "verdict"),
      insideRoutes: map("inside_nodeports", nodePort, "verdict"),
      rejected: set("rejected_nodeports", nodePort),
      udp: set("udp_nodeports", [DESTINATION_PORT]),
    },
    sourceRanges: map("restricted_fronts", frontend, "verdict"),
    apiservers: set("apiservers", frontend),
    clusterIps: set("cluster_ips", [address]),
    loadBalancerIps: set("load_balancer_ips", [address]),
    servedNodePorts: set("served_nodeports", nodePort),
    hairpins: set("hairpins", [SOURCE[family], address]),
  };
}

export function allBaseSets(family: Family): NftSet[] {
  const { addresses, nodePorts, ...others } = BASE_SETS[family];
  return [addresses, nodePorts, others].flatMap((sets): NftSet[] => Object.values(sets));
}

export function setsFor({ family, host }: FrontendAddress): FrontendSets {
  return BASE_SETS[family][host === undefined ? "nodePorts" : "addresses"];
}

export function frontendKey({ family, host, port }: FrontendAddress, protocol: Protocol): Packed {
  return packHost(family, host) + PROTOCOL.type.pack(protocol) + PORT.pack(port);
}

/** Gives the key of a UDP set, and the value of a map of backends. */
export function packEndpoint(family: Family, { host, port }: Omit<FrontendAddress, "family">): Packed {
  return packHost(family, host) + PORT.pack(port);
}

export function unpackEndpoint(family: Family, packed: Packed): Omit<FrontendAddress, "family"> {
  const { type } = DESTINATION[family];
  const hostBytes = packed.length > type.bytes ? type.bytes : 0;
  const host = hostBytes > 0 ? type.print(packed.slice(0, hostBytes)) : undefined;
  return { host, port: Number(PORT.print(packed.slice(hostBytes))) };
}

function packHost(family: Family, host: string | undefined): Packed {
  return host === undefined ? "" : DESTINATION[family].type.pack(host);
}
