// Reads a cluster's replicas, and the places where kubeadm keeps the API's address. It gives facts, and no verdicts.
import { type ApiServerReplica, isForgotten, replicaObjectName, REPLICAS } from "../../api/kubemoor.js";
import type { ConfigMapObject, ServiceObject } from "../../api/objects.js";
import type { Reading } from "../../api/reading.js";
import { destinationOf } from "../../balancer/destination.js";
import type { Endpoint } from "../../base/address.js";
import type { Session } from "../../kube/session.js";
import { hasName } from "../../replicas/compare/certificates.js";
import {
  type ExpectedReplica,
  type ProbedReplica,
  type ReplicaList,
  ReplicaLister,
} from "../../replicas/observe/replica-list.js";
import { kubernetesServiceIn, listIfAllowed, SERVICES } from "../../replicas/observe/shared-objects.js";
import {
  CLUSTER_INFO,
  configMapPath,
  describeConfigMap,
  type EmbeddedFile,
  embeddedIn,
  KUBE_PROXY_KUBECONFIG,
  KUBEADM_CONFIG,
  parseAddress,
  readEmbedded,
  serverIn,
} from "./config-maps.js";

export interface ObservedCluster extends ReplicaList {
  readonly hasCredentials: boolean;
  readonly services: Reading<readonly ServiceObject[]>;
  readonly clusterIp: Reading<string>;
  /** Each of these is null if the cluster has no such file. */
  readonly kubeadm: Reading<EmbeddedFile | null>;
  readonly clusterInfo: Reading<EmbeddedFile | null>;
  readonly kubeProxy: Reading<EmbeddedFile | null>;
}

/** The `given` replicas count even if they have left the endpoints, and so do the `remembered` ones until they are forgotten. */
export async function observeCluster(
  session: Session,
  given: readonly ExpectedReplica[],
  remembered: readonly ExpectedReplica[] = [],
): Promise<ObservedCluster> {
  const { api } = session;
  const [services, kubeadm, kubeProxy, clusterInfo, drained] = await Promise.all([
    listIfAllowed<ServiceObject>(api, SERVICES),
    readEmbedded(api, KUBEADM_CONFIG),
    readEmbedded(api, KUBE_PROXY_KUBECONFIG),
    readEmbedded(api, CLUSTER_INFO),
    listIfAllowed<ApiServerReplica>(api, REPLICAS, { fieldSelector: "spec.drained=true" }),
  ]);
  const forgotten = drained.value?.flatMap(({ metadata }) => (isForgotten(metadata) ? [metadata.name] : [])) ?? [];
  const expected = [...given, ...remembered.filter(({ endpoint }) => !forgotten.includes(replicaObjectName(endpoint)))];
  const clusterIp = kubernetesServiceIn(services)?.spec?.clusterIP;
  const lister = new ReplicaLister(session);
  try {
    const replicaList = await lister.list(expected);
    return {
      ...{ ...replicaList, services, kubeadm, kubeProxy },
      hasCredentials: session.identity.anonymous !== undefined,
      clusterIp: clusterIp
        ? { value: clusterIp }
        : { unknown: `Service default/kubernetes cannot be read: ${services.unknown ?? "it does not exist"}` },
      clusterInfo: clusterInfo.unknown ? await readAnonymously(replicaList.members) : clusterInfo,
    };
  } finally {
    lister.close();
  }
}

/** kubeadm lets anonymous users read cluster-info, and not kubelets. */
async function readAnonymously(members: readonly ProbedReplica[]): Promise<Reading<EmbeddedFile | null>> {
  const name = describeConfigMap(CLUSTER_INFO);
  const client = members.find(({ state }) => state === "ready")?.client;
  if (!client) return { unknown: `no apiserver is ready to read ${name} from` };
  const info = await client.readJson<ConfigMapObject>(configMapPath(CLUSTER_INFO), `get ${name}`, {
    anonymously: true,
  });
  if (info.value) return embeddedIn(info.value, CLUSTER_INFO);
  return [401, 403, 404].includes(info.status ?? 0)
    ? { unknown: `${name} is missing or closed to anonymous readers, as is usual without kubeadm` }
    : { unknown: `${name} cannot be read: ${info.unknown}` };
}

/** Returns undefined if kube-proxy's kubeconfig is not known. */
export function kubeProxyRoute(
  { kubeProxy, clusterIp }: ObservedCluster,
  listeners: readonly Endpoint[],
): "listener" | "ClusterIP" | "elsewhere" | undefined {
  const server = serverIn(kubeProxy.value);
  if (!server) return undefined;
  if (destinationOf(parseAddress(server), { listeners, ownApiservers: [] }) === "balancer") return "listener";
  return parseAddress(server).host === clusterIp.value ? "ClusterIP" : "elsewhere";
}

export function membersLacking({ members }: ObservedCluster, name: string): ProbedReplica[] {
  return members.filter(({ certificate }) => certificate && !hasName(certificate.names, name));
}
