// kubemoor's own API objects. Their schemas are in src/deploy/crds.ts, and only ever gain fields.
import { APISERVER_PORT, type Endpoint, parseServer } from "../base/address.js";
import type { Condition, Labels, ObjectMeta } from "./objects.js";

export const GROUP = "kubemoor.io";
export const API_VERSION = `${GROUP}/v1`;
export const INVENTORIES = `/apis/${API_VERSION}/nodeinventories`;

/** What an operator says about the Node of the same name. */
export interface NodeInventory {
  metadata: ObjectMeta;
  spec?: { internalIPs?: string[]; externalIPs?: string[]; zone?: string; region?: string; labels?: Labels };
}

export const REPLICAS = `/apis/${API_VERSION}/apiserverreplicas`;
export const CONTROL_PLANES = `/apis/${API_VERSION}/controlplanes`;
export const CONTROL_PLANE_NAME = "cluster";

/** An APIServerReplica is named after its address, so that a client can match a drain by an object's name alone. */
export function replicaObjectName({ host, port }: Endpoint): string {
  const name = host.includes(":") ? `ip-${host.replaceAll(":", "-")}`.replace(/-$/, "-0") : host;
  return port === APISERVER_PORT ? name : `${name}-port-${port}`;
}

/** `kubemoor forget` sets this annotation of an APIServerReplica to the time. */
export const FORGOTTEN_ANNOTATION = `${GROUP}/forgotten`;

export function isForgotten({ annotations }: ObjectMeta): boolean {
  return annotations?.[FORGOTTEN_ANNOTATION] !== undefined;
}

/**
 * A command asks the balancers for their reports in an APIServerReplica of this name, which stands for no replica. Every balancer
 * watches the drained ones already, so this costs a fleet no second watch, and an answer shows that the node has seen each drain before it.
 */
export const REPORT_REQUEST_NAME = "report-request";

export interface ApiServerReplica {
  metadata: ObjectMeta;
  spec: { address: string; drained?: boolean };
  status?: {
    name: string;
    state: string;
    since: string;
    startedAt?: string;
    version?: string;
    emulatedVersion?: string;
    featureGates?: Readonly<Record<string, boolean>>;
    flags?: Labels;
    apis?: Readonly<Record<string, string[]>>;
    storageVersions?: Labels;
    serviceAccountKeys?: string[];
    configurations?: Labels;
    serviceRange?: string;
    certificate?: { issuer: string; notAfter: string; names: string[] };
  };
}

export function endpointsOf(published: readonly ApiServerReplica[]): Endpoint[] {
  return published.flatMap(({ spec }) => {
    try {
      return [parseServer(spec.address)];
    } catch {
      // The controller reports an object whose address is none.
      return [];
    }
  });
}

export interface PublishedFinding {
  topic: string;
  subject: string;
  replicas: string[];
  message: string;
  remedy: string;
}

export interface PastDifference {
  condition: string;
  message: string;
  since: string;
  until?: string;
}

export interface ControlPlane {
  metadata: ObjectMeta;
  spec?: {
    version?: string;
    featureGates?: Readonly<Record<string, boolean>>;
    flags?: Labels;
    certificateNames?: string[];
    containment?: boolean;
    ignore?: string[];
    gracePeriod?: string;
    forgetAfter?: string;
  };
  status?: {
    replicas: number;
    readyReplicas: number;
    version?: string;
    featureGates?: string[];
    apis?: string[];
    findingCount: number;
    findings: PublishedFinding[];
    conditions: Condition[];
    history?: PastDifference[];
  };
}
