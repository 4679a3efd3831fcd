// The fields of Kubernetes' own objects that kubemoor reads.
import type { ObjectMeta } from "./metadata.js";

export type { ObjectMeta };

export type Labels = Readonly<Record<string, string>>;

/** What a watch needs in order to tell one version of an object from another. */
export type ObjectReference = Pick<ObjectMeta, "name" | "namespace" | "uid" | "resourceVersion">;

export function referenceTo({ name, namespace, uid, resourceVersion }: ObjectMeta): ObjectReference {
  return { name, namespace, uid, resourceVersion };
}

/** A key such as "constructor" is a valid label. */
export function labelOf(labels: Labels | undefined, key: string): string | undefined {
  return labels && Object.hasOwn(labels, key) ? labels[key] : undefined;
}

export const ZONE_LABEL = "topology.kubernetes.io/zone";

export interface ServiceObject {
  metadata: ObjectMeta;
  spec?: {
    type?: string;
    selector?: Labels;
    clusterIP?: string;
    clusterIPs?: string[];
    externalIPs?: string[];
    externalName?: string;
    ports?: { name?: string; protocol?: string; port: number; targetPort?: string | number; nodePort?: number }[];
    internalTrafficPolicy?: string;
    externalTrafficPolicy?: string;
    trafficDistribution?: string;
    healthCheckNodePort?: number;
    loadBalancerSourceRanges?: string[];
    sessionAffinity?: string;
    sessionAffinityConfig?: { clientIP?: { timeoutSeconds?: number } };
  };
  status?: { loadBalancer?: { ingress?: { ip?: string; ipMode?: string }[] } };
}

export interface EndpointSliceObject {
  metadata: ObjectMeta;
  addressType: string;
  ports?: { name?: string; protocol?: string; port?: number }[] | null;
  endpoints?: EndpointObject[] | null;
}

export interface EndpointObject {
  addresses: string[];
  nodeName?: string;
  zone?: string;
  conditions?: { ready?: boolean; serving?: boolean; terminating?: boolean };
  hints?: { forNodes?: { name: string }[]; forZones?: { name: string }[] };
}

export interface NodeAddress {
  type: string;
  address: string;
}

export interface Taint {
  key: string;
  value?: string;
  effect: string;
}

export interface Condition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  lastTransitionTime?: string;
  observedGeneration?: number;
}

export interface NodeObject {
  metadata: ObjectMeta;
  spec?: { podCIDRs?: string[]; providerID?: string; taints?: Taint[] };
  status?: {
    addresses?: NodeAddress[];
    conditions?: Condition[];
    allocatable?: { cpu?: string };
    nodeInfo?: { kubeletVersion?: string };
  };
}

export interface PodObject {
  metadata: ObjectMeta;
  spec: {
    nodeName?: string;
    hostNetwork?: boolean;
    serviceAccountName?: string;
    containers: { name: string; image: string; command?: string[]; args?: string[]; readinessProbe?: object }[];
  };
  status?: { phase?: string; podIP?: string; conditions?: Condition[] };
}

export interface LeaseObject {
  metadata: ObjectMeta;
  spec?: { renewTime?: string };
}

export function isReady({ status }: { status?: { conditions?: Condition[] } }): boolean {
  return status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export interface ConfigMapObject {
  metadata: ObjectMeta;
  data?: Labels;
}

export interface ServiceCidrObject {
  metadata: ObjectMeta;
  spec?: { cidrs?: string[] };
}
