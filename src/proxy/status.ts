import type { StatusSource } from "../daemon/admin-client.js";
import type { Problem } from "../daemon/problems.js";

/** A ProxyStatus is what `kubemoor status -o json` prints under `proxy`. It only ever gains fields. */
export interface ProxyStatus {
  readonly version: string;
  readonly startedAt: string;
  readonly node: string;
  /** At least one full sync has succeeded. */
  readonly synced: boolean;
  /** As in /livez, this is false once a change has waited a minute for the kernel. */
  readonly healthy: boolean;
  readonly lastSync: LastSync | null;
  /** `fronts` counts frontends. An endpoint is counted once for each port and IP family. */
  readonly counts: { readonly services: number; readonly fronts: number; readonly endpoints: number };
  /** New requests go to this apiserver. It is null while none is healthy. */
  readonly apiserver: string | null;
  /** In these IP families, the settings let the proxy tell a pod from an outside client. */
  readonly detectsPodsIn: readonly (4 | 6)[];
  /** Some Service's topology keys need the other Nodes' labels, or its externalIPs their addresses. */
  readonly watchesNodes: boolean;
  readonly skipped: readonly { readonly service: string; readonly reason: string }[];
  /** In these IP families, TCP NodePorts are served on loopback. */
  readonly loopbackNodePortsIn: readonly (4 | 6)[];
  readonly nodePorts: readonly number[];
  /** NodePorts are served on these addresses of the machine, loopback apart. A proxy before 0.3.0 does not say. */
  readonly nodePortIps?: readonly string[];
  readonly servesExternalIps: boolean;
  /** This node reaches the API at these addresses, and a Service that asks for one is skipped. */
  readonly unservedApiAddresses: readonly { readonly service: string; readonly address: string }[];
  readonly problems: readonly Problem[];
}

export interface LastSync {
  readonly at: string;
  readonly kind: "full" | "partial";
  readonly tookMs: number;
}

export const PROXY_STATUS: StatusSource<ProxyStatus> = {
  daemon: "proxy",
  field: "skipped",
  remedy:
    "look at this node's kubemoor-proxy pod or whatever else runs it, or give its address with --proxy-admin-listen",
  stuckRemedy: "If that lasts, restart the proxy. Under its DaemonSet, delete this node's kubemoor-proxy pod.",
};
