// Reads, through any replica, the API objects that say something about the replicas.
import type { ListOptions } from "../../api/calls.js";
import { hasStatusCode } from "../../api/errors.js";
import type { ObjectMeta, ServiceCidrObject, ServiceObject } from "../../api/objects.js";
import type { ApiClient } from "../../kube/api-client.js";
import { needsPermission, type Reading } from "../../api/reading.js";

export const IDENTITY_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
export const IDENTITY_LABEL = "apiserver.kubernetes.io/identity=kube-apiserver";
export const SERVICES = "/api/v1/services";

export interface IdentityLease {
  metadata: ObjectMeta;
  spec?: { renewTime?: string };
}

export interface RangeEvent {
  message?: string;
  lastTimestamp?: string;
}

interface IpAddressObject {
  metadata: ObjectMeta;
  spec?: { parentRef?: { resource?: string; namespace?: string; name?: string } };
}

export interface Allocations {
  readonly services: Reading<readonly ServiceObject[]>;
  readonly ipAddresses: Reading<readonly IpAddressObject[]>;
  readonly serviceCidrs: Reading<readonly ServiceCidrObject[]>;
}

export async function listIfAllowed<T>(api: ApiClient, path: string, options?: ListOptions): Promise<Reading<T[]>> {
  const [, namespace, resource] = /(?:namespaces\/([^/]+)\/)?([^/]+)$/.exec(path) ?? [];
  try {
    return { value: (await api.list<T>(path, options)).items };
  } catch (error) {
    if (hasStatusCode(error, 404)) return { unknown: `this cluster does not serve ${resource}` };
    if (!hasStatusCode(error, 403)) throw error;
    return { unknown: needsPermission(`list ${resource}${namespace ? ` in ${namespace}` : ""}`) };
  }
}

export function kubernetesServiceIn(services: Reading<readonly ServiceObject[]>): ServiceObject | undefined {
  return services.value?.find(({ metadata }) => metadata.namespace === "default" && metadata.name === "kubernetes");
}

export function readLeases(api: ApiClient): Promise<Reading<IdentityLease[]>> {
  return listIfAllowed(api, IDENTITY_LEASES, { labelSelector: IDENTITY_LABEL });
}

export function readRangeEvents(api: ApiClient): Promise<Reading<RangeEvent[]>> {
  return listIfAllowed(api, "/api/v1/namespaces/default/events", {
    fieldSelector: "reason=KubernetesDefaultServiceCIDRInconsistent",
  });
}

export async function readAllocations(api: ApiClient): Promise<Allocations> {
  const [services, ipAddresses, serviceCidrs] = await Promise.all([
    listIfAllowed<ServiceObject>(api, SERVICES),
    listIfAllowed<IpAddressObject>(api, "/apis/networking.k8s.io/v1/ipaddresses"),
    listIfAllowed<ServiceCidrObject>(api, "/apis/networking.k8s.io/v1/servicecidrs"),
  ]);
  return { services, ipAddresses, serviceCidrs };
}
