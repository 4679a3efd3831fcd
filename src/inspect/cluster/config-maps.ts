// Reads the ConfigMaps in which kubeadm keeps the API's address.
import { hasStatusCode } from "../../api/errors.js";
import type { ConfigMapObject } from "../../api/objects.js";
import { type Endpoint, parseServer } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml/file.js";
import type { ApiClient } from "../../kube/api-client.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { needsPermission, type Reading } from "../../api/reading.js";

/** One YAML file in a ConfigMap. */
export interface ConfigMapKey {
  readonly namespace: string;
  readonly name: string;
  readonly key: string;
}

export const KUBEADM_CONFIG: ConfigMapKey = {
  namespace: "kube-system",
  name: "kubeadm-config",
  key: "ClusterConfiguration",
};
export const KUBE_PROXY_KUBECONFIG: ConfigMapKey = {
  namespace: "kube-system",
  name: "kube-proxy",
  key: "kubeconfig.conf",
};
export const CLUSTER_INFO: ConfigMapKey = { namespace: "kube-public", name: "cluster-info", key: "kubeconfig" };

/** kube-proxy reads its kubeconfig only at start. An edit sets this annotation of the ConfigMap, which stays until every pod is new. */
export const RESTART_PENDING = "kubemoor.io/restart-pending";

/** In both kubeconfigs, kubeadm writes one cluster. */
export const SERVER_FIELD = ["clusters", 0, "cluster", "server"];

export interface ClusterConfiguration {
  readonly certificatesDir?: string;
  readonly controlPlaneEndpoint?: string;
  readonly apiServer?: { readonly certSANs?: readonly string[] };
  readonly proxy?: { readonly disabled?: boolean };
}

export interface EmbeddedFile {
  readonly at: ConfigMapKey;
  readonly object: ConfigMapObject;
  readonly file: YamlFile;
}

export function configMapPath({ namespace, name }: Omit<ConfigMapKey, "key">): string {
  return `/api/v1/namespaces/${namespace}/configmaps/${name}`;
}

export function describeConfigMap({ namespace, name }: Omit<ConfigMapKey, "key">): string {
  return `ConfigMap ${namespace}/${name}`;
}

/** The value is null if the cluster has no such file, and unknown if these credentials may not read it. */
export async function readEmbedded(api: ApiClient, at: ConfigMapKey): Promise<Reading<EmbeddedFile | null>> {
  try {
    return embeddedIn(await api.get<ConfigMapObject>(configMapPath(at)), at);
  } catch (error) {
    if (hasStatusCode(error, 404)) return { value: null };
    if (hasStatusCode(error, 403)) return { unknown: needsPermission(`get ${describeConfigMap(at)}`) };
    throw error;
  }
}

export function embeddedIn(object: ConfigMapObject, at: ConfigMapKey): Reading<EmbeddedFile | null> {
  const text = object.data?.[at.key];
  if (text === undefined) return { value: null };
  try {
    return { value: { at, object, file: new YamlFile(`${at.key} of ${describeConfigMap(at)}`, text) } };
  } catch (error) {
    return { unknown: messageOf(error) };
  }
}

export function serverIn(kubeconfig: EmbeddedFile | null | undefined): string | undefined {
  const server = kubeconfig?.file.document.getIn(SERVER_FIELD);
  return typeof server === "string" ? server : undefined;
}

export function configurationIn(kubeadm: EmbeddedFile | null | undefined): ClusterConfiguration {
  return (kubeadm?.file.value ?? {}) as ClusterConfiguration;
}

export function restartPendingSince(kubeProxy: EmbeddedFile | null | undefined): string | undefined {
  return kubeProxy?.object.metadata.annotations?.[RESTART_PENDING];
}

/** Reads an address of one of those three places. A URL's port defaults to 443, and controlPlaneEndpoint's to 6443. */
export function parseAddress(address: string): Endpoint {
  return parseServer(address, address.includes("://") ? HTTPS_PORT : undefined);
}
