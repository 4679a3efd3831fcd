// A snapshot holds the objects that an explanation is made from, whether they came from a cluster or from files.
import type {
  ConfigMapObject,
  EndpointSliceObject,
  Labels,
  NodeObject,
  ObjectMeta,
  ServiceObject,
} from "../../../api/objects.js";
import type { Endpoint } from "../../../base/address.js";

export interface PodSpec {
  containers?: { command?: string[]; args?: string[]; ports?: { name?: string; protocol?: string }[] }[];
  initContainers?: PodSpec["containers"];
  volumes?: { configMap?: { name?: string } }[];
  nodeSelector?: Labels;
  affinity?: {
    nodeAffinity?: { requiredDuringSchedulingIgnoredDuringExecution?: { nodeSelectorTerms?: NodeSelectorTerm[] } };
  };
}

export interface NodeSelectorTerm {
  matchExpressions?: NodeSelectorRequirement[];
  matchFields?: NodeSelectorRequirement[];
}

export interface NodeSelectorRequirement {
  key: string;
  operator: string;
  values?: string[];
}

/** A PodLike is a Pod, or a workload's pod template. */
export interface PodLike {
  metadata?: ObjectMeta;
  spec?: PodSpec;
}

export interface DaemonSetObject {
  metadata: ObjectMeta;
  spec?: { template?: PodLike };
}

export interface Snapshot {
  readonly isLive: boolean;
  readonly service: ServiceObject;
  readonly slices: readonly EndpointSliceObject[];
  readonly nodes: readonly NodeObject[];
  /** The Service's selector matches these pods. It is undefined where that is not known. */
  readonly pods: readonly PodLike[] | undefined;
  /** The other Services may compete for the same addresses. */
  readonly otherServices: readonly ServiceObject[];
  /** The API's slices are those of the `kubernetes` Service, whose addresses no other Service may own. */
  readonly apiSlices: readonly EndpointSliceObject[];
  /** Drained replicas are read only for the `kubernetes` Service of a live cluster. */
  readonly drainedReplicas?: readonly Endpoint[];
  readonly daemonSets: readonly DaemonSetObject[];
  readonly configMaps: readonly ConfigMapObject[];
  readonly forbidden: readonly ForbiddenRead[];
}

/** A read that the apiserver refused with 403. */
export interface ForbiddenRead {
  readonly resource: "nodes" | "daemonsets" | "configmaps" | "pods" | "services" | "endpointslices";
  /** The description completes "may not read ...". */
  readonly description: string;
}

export function matchesAll(labels: Labels | undefined, selector: Labels): boolean {
  return Object.entries(selector).every(([key, value]) => labels?.[key] === value);
}
