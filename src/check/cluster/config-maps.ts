// Reads the ConfigMaps in which kubeadm keeps the API's address. The checks judge them, and `adopt cluster` edits them.
import { hasStatusCode } from "../../api/errors.js";
import type { ConfigMapObject } from "../../api/objects.js";
import { YamlFile } from "../../base/yaml-file.js";
import type { ApiClient } from "../../kube/api-client.js";
import { needsPermission, type Reading } from "../../replicas/observe/reading.js";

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

/** In both kubeconfigs, kubeadm writes one cluster. */
export const SERVER_FIELD = ["clusters", 0, "cluster", "server"];

export interface ClusterConfiguration {
  readonly apiVersion?: string;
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
    return { value: embeddedIn(await api.get<ConfigMapObject>(configMapPath(at)), at) };
  } catch (error) {
    if (hasStatusCode(error, 404)) return { value: null };
    if (hasStatusCode(error, 403)) return { unknown: needsPermission(`get ${describeConfigMap(at)}`) };
    throw error;
  }
}

export function embeddedIn(object: ConfigMapObject, at: ConfigMapKey): EmbeddedFile | null {
  const text = object.data?.[at.key];
  return text === undefined ? null : { at, object, file: new YamlFile(`${at.key} of ${describeConfigMap(at)}`, text) };
}

export function serverIn({ file }: EmbeddedFile): string | undefined {
  const server = file.document.getIn(SERVER_FIELD);
  return typeof server === "string" ? server : undefined;
}

export function configurationIn({ file }: EmbeddedFile): ClusterConfiguration {
  return (file.value ?? {}) as ClusterConfiguration;
}
