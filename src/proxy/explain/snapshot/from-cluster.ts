import type { ListOptions } from "../../../api/calls.js";
import { hasStatusCode } from "../../../api/errors.js";
import { type ApiServerReplica, endpointsOf, isForgotten, REPLICAS } from "../../../api/kubemoor.js";
import type { ConfigMapObject, EndpointSliceObject, NodeObject, ServiceObject } from "../../../api/objects.js";
import { readingOf } from "../../../api/reading.js";
import type { Endpoint } from "../../../base/address.js";
import type { ApiClient } from "../../../kube/api-client.js";
import { listOwnWorkloads } from "../../../kube/own-objects.js";
import { API_SERVICE } from "../../routing/plan.js";
import { SERVICE_NAME_LABEL } from "../../watch/slice.js";
import { configMapNames, isServiceProxy } from "../installed-proxy.js";
import { findByAddress, type ServiceQuery } from "./service-query.js";
import type { DaemonSetObject, ForbiddenRead, PodLike, Snapshot } from "./snapshot.js";

const SYSTEM = "kube-system";

/** A snapshot needs permission only to list the Service and its EndpointSlices, so that a proxy's own credentials are enough. */
export async function snapshotOfCluster(
  api: ApiClient,
  query: ServiceQuery,
  defaultNamespace: string,
): Promise<Snapshot> {
  const forbidden: ForbiddenRead[] = [];
  const list = async <T>(path: string, options?: ListOptions): Promise<T[]> => (await api.list<T>(path, options)).items;
  const ifAllowed = <T>(
    resource: ForbiddenRead["resource"],
    description: string,
    reading: Promise<T>,
  ): Promise<T | undefined> =>
    reading.catch((error: unknown) => {
      if (!hasStatusCode(error, 403, 404)) throw error;
      if (error.code === 403) forbidden.push({ resource, description });
      return undefined;
    });
  const slicesOf = (namespace: string, name: string): Promise<EndpointSliceObject[]> =>
    list(`/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`, {
      labelSelector: `${SERVICE_NAME_LABEL}=${name}`,
    });

  const [nodes = [], inSystem, everyService] = await Promise.all([
    ifAllowed("nodes", "Nodes", list<NodeObject>("/api/v1/nodes")),
    ifAllowed(
      "daemonsets",
      `DaemonSets in ${SYSTEM}`,
      list<DaemonSetObject>(`/apis/apps/v1/namespaces/${SYSTEM}/daemonsets`),
    ),
    "host" in query ? list<ServiceObject>("/api/v1/services") : undefined,
  ]);
  const service =
    "host" in query
      ? findByAddress(query, everyService ?? [], nodes)
      : await findByName(api, query.namespace ?? defaultNamespace, query.name);
  const { namespace = "", name = "" } = service.metadata;
  const labelSelector = Object.entries(service.spec?.selector ?? {})
    .map((pair) => pair.join("="))
    .join();
  const canCompete = Boolean(service.spec?.externalIPs?.length || service.status?.loadBalancer?.ingress?.length);
  const ours =
    inSystem &&
    (await ifAllowed("daemonsets", "DaemonSets in all namespaces", listOwnWorkloads<DaemonSetObject>(api, "proxy")));
  const elsewhere = ours?.filter(({ metadata }) => metadata.namespace !== SYSTEM) ?? [];
  const proxies = [...(inSystem ?? []), ...elsewhere].filter(isServiceProxy);
  const readConfigMap = (each: string): Promise<ConfigMapObject | undefined> =>
    ifAllowed(
      "configmaps",
      `ConfigMap ${SYSTEM}/${each}`,
      api.get(`/api/v1/namespaces/${SYSTEM}/configmaps/${encodeURIComponent(each)}`),
    );

  const [slices, pods, otherServices = [], apiSlices = [], configMaps] = await Promise.all([
    slicesOf(namespace, name).catch((error: unknown) => {
      if (!hasStatusCode(error, 403)) throw error;
      throw new Error(
        `these credentials may not list EndpointSlices in ${namespace}, and a kubelet's never may; give an admin's or a service proxy's with --kubeconfig`,
        { cause: error },
      );
    }),
    labelSelector
      ? ifAllowed(
          "pods",
          `pods in ${namespace}`,
          list<PodLike>(`/api/v1/namespaces/${namespace}/pods`, { labelSelector }),
        )
      : undefined,
    everyService ??
      (canCompete
        ? ifAllowed("services", "Services in all namespaces", list<ServiceObject>("/api/v1/services"))
        : undefined),
    canCompete
      ? ifAllowed("endpointslices", "the EndpointSlices of default/kubernetes", slicesOf("default", "kubernetes"))
      : undefined,
    Promise.all(proxies.flatMap(configMapNames).map(readConfigMap)),
  ]);
  return {
    isLive: true,
    service,
    slices,
    nodes,
    pods,
    otherServices,
    apiSlices,
    drainedReplicas: `${namespace}/${name}` === API_SERVICE ? await listDrained(api) : [],
    forbidden,
    daemonSets: proxies,
    configMaps: configMaps.filter((each) => each !== undefined),
  };
}

async function findByName(api: ApiClient, namespace: string, name: string): Promise<ServiceObject> {
  const named = { fieldSelector: `metadata.name=${name}` };
  const path = `/api/v1/namespaces/${encodeURIComponent(namespace)}/services`;
  const [service] = (await api.list<ServiceObject>(path, named)).items;
  if (service) return service;
  const elsewhere = await api.list<ServiceObject>("/api/v1/services", named).catch(() => undefined);
  const others = elsewhere?.items.map(({ metadata }) => `${metadata.namespace}/${name}`) ?? [];
  throw new Error(
    `there is no Service ${namespace}/${name}${others.length > 0 ? `; there is ${others.join(", ")}` : ""}`,
  );
}

/** A cluster need not have the CRDs, nor these credentials the permission to read them. */
async function listDrained(api: ApiClient): Promise<Endpoint[]> {
  const { value } = await readingOf(api.list<ApiServerReplica>(REPLICAS, { fieldSelector: "spec.drained=true" }));
  return endpointsOf(value?.items.filter(({ metadata }) => !isForgotten(metadata)) ?? []);
}
