import type { StatusSource } from "../daemon/admin-client.js";
import type { Problem } from "../daemon/problems.js";

/** What `kubemoor status -o json` prints under `proxy`. It only ever gains fields. */
export interface ProxyStatus {
  readonly version: string;
  readonly startedAt: string;
  readonly node: string;
  /** The kernel has been given the whole cluster at least once. */
  readonly synced: boolean;
  /** As /livez has it: no change has waited a minute. */
  readonly healthy: boolean;
  readonly lastSync: LastSync | null;
  /** Endpoints are counted once for each port and family. */
  readonly counts: { readonly services: number; readonly fronts: number; readonly endpoints: number };
  /** The apiserver that new requests go to, if any is healthy. */
  readonly apiserver: string | null;
  /** The families in which its settings let it tell a pod from an outside client. */
  readonly detectsPodsIn: readonly (4 | 6)[];
  /** Some Service's topology keys need the other Nodes' labels. */
  readonly watchesNodes: boolean;
  readonly skipped: readonly { readonly service: string; readonly reason: string }[];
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
  flags: "--proxy-admin-listen",
};
