// The types in this file are what `kubemoor explain -o json` prints. They only ever gain fields.
import type { RoutingRule } from "../routing/backends.js";
import type { FrontendKind } from "../routing/frontends.js";

export const CLIENTS = ["pod", "node", "outside"] as const;
export type ClientKind = (typeof CLIENTS)[number];
export type ProxyKind = "kubemoor" | "kube-proxy";

export interface Explanation {
  /** The Service is given as `namespace/name`. */
  readonly service: string;
  readonly node: { readonly name: string; readonly zone: string | null; readonly chosenBecause: string };
  readonly proxy: { readonly kind: ProxyKind; readonly because: string };
  readonly ports: readonly PortExplanation[];
  readonly findings: readonly ServiceFinding[];
  readonly kernel: KernelCheck;
  /** With --rules, these are the nft commands for what the Service adds to the node's tables. */
  readonly rules?: readonly string[];
}

export interface PortExplanation {
  readonly name: string;
  readonly protocol: string;
  readonly port: number;
  readonly family: "IPv4" | "IPv6";
  readonly routes: readonly RouteExplanation[];
  /** The shares for all nodes are present only with --all-nodes. */
  readonly allNodes?: TrafficShares;
}

/** A RouteExplanation describes one kind of client at one frontend. */
export interface RouteExplanation extends RoutingDecision {
  readonly front: FrontendKind;
  /** The address is `ip:port`, or `:port` for a NodePort. It is null while it is not allocated. */
  readonly address: string | null;
  readonly client: ClientKind;
  /** Only these subnets may connect. Null allows all. */
  readonly allowedSources: readonly string[] | null;
}

export interface RoutingDecision {
  readonly outcome: "forward" | "reject" | "drop";
  readonly rule: RoutingRule;
  readonly reason: string;
  readonly keysTried: readonly { key: string; value: string | null; matches: number; won: boolean }[];
  readonly endpoints: readonly EndpointExplanation[];
  /** The routing is that of new flows, and some unused endpoint may still have older ones. */
  readonly udpFlowsMayStay?: true;
}

export interface EndpointExplanation {
  readonly address: string;
  readonly node: string | null;
  readonly zone: string | null;
  readonly used: boolean;
  readonly why: string;
}

/** Traffic shares show where pods' connections to the ClusterIP go, if every node sends as many. Shares are from 0 to 1. */
export interface TrafficShares {
  readonly nodes: readonly (Pick<RoutingDecision, "outcome" | "rule"> & {
    name: string;
    zone: string | null;
    /** `sendsTo` lists the first 100 of the `endpointCount` endpoints that the node uses. */
    sendsTo: string[];
    endpointCount: number;
  })[];
  readonly endpoints: readonly (Pick<EndpointExplanation, "address" | "node" | "zone"> & { share: number })[];
  readonly unservedShare: number;
}

export interface ServiceFinding {
  readonly id: string;
  readonly message: string;
  readonly remedy: string;
}

export interface KernelCheck {
  readonly state: "agrees" | "differs" | "not checked";
  /** The details list the differences, or say why there was no check. */
  readonly details: readonly string[];
}
