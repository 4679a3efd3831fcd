// What the planners of a maintenance are given, and what their actions can reach.
import type { Maintenance } from "../../api/annotations/maintenance.js";
import type { Reading } from "../../api/reading.js";
import type { EtcdMember } from "../../inspect/cluster/etcd.js";
import type { Host } from "../../inspect/host.js";
import type { ObservedNode } from "../../inspect/node/node.js";
import type { ReportingNode } from "../../replicas/fleet/verdicts.js";
import type { Action, Patience } from "../plan.js";

export interface ReplicaUnderMaintenance {
  readonly name: string;
  readonly address: string;
  /** The reason is undefined for a replica that is ready, and in the `kubernetes` endpoints. */
  readonly whyNotServing: string | undefined;
  readonly isDrained: boolean;
  readonly maintenance: Maintenance | undefined;
}

export interface ObservedControlPlane {
  readonly node: ObservedNode;
  readonly own: ReplicaUnderMaintenance;
  /** An operator has retired this node's replica, or an earlier one at its address. */
  readonly isForgotten: boolean;
  /** Those that were forgotten are left out. */
  readonly others: readonly ReplicaUnderMaintenance[];
  /** Without the CRDs, nothing can be drained. */
  readonly hasCrds: boolean;
  readonly leaseHolder: string | undefined;
  /** The list of members is empty unless one is on this node. */
  readonly etcd: Reading<readonly EtcdMember[]>;
  /** The fleet is empty unless the balancers were asked. */
  readonly fleet: readonly ReportingNode[];
  /** An earlier `maintain` was killed, and the command that it started still runs as this process. */
  readonly commandPid: number | undefined;
}

export interface ControlPlaneApi {
  takeLease(): Promise<void>;
  releaseLease(): Promise<void>;
  /** Drains this node's replica, and records why. */
  record(maintenance: Maintenance): Promise<void>;
  /** An operator may end a maintenance from another machine at any moment. */
  readMaintenance(): Promise<Maintenance | undefined>;
  /** Takes away the record of a maintenance, and the mark of `forget`. */
  putInService(staysDrained: boolean): Promise<void>;
  /** Resolves to the state of the port of this node's apiserver. One that is `stopping` still takes requests. */
  apiserverPort(): Promise<"open" | "stopping" | "closed">;
  whyNotServing(): Promise<string | undefined>;
  whyDisagreeing(): Promise<string | undefined>;
  etcdMembers(): Promise<Reading<readonly EtcdMember[]>>;
  moveLeader(from: EtcdMember, to: EtcdMember): Promise<void>;
}

export interface MaintenancePorts extends Patience {
  readonly host: Pick<Host, "programs" | "stopProgram" | "read" | "unit" | "isShuttingDown">;
  readonly api: ControlPlaneApi;
  /** Rejects unless the command succeeds. */
  runCommand(command: readonly string[]): Promise<void>;
}

export type MaintenanceAction = Action<MaintenancePorts>;
