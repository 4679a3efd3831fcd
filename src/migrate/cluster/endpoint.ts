// Changes the address that kubeadm gives to new nodes.
import { parseServer } from "../../base/address.js";
import { lackingName } from "../../check/cluster/certificates.js";
import { CLUSTER_INFO, configurationIn, KUBEADM_CONFIG, SERVER_FIELD } from "../../check/cluster/config-maps.js";
import type { Instruction, Step } from "../procedure.js";
import { type ClusterContext, editEmbedded, requireReadable } from "./context.js";

/** kubeadm puts `controlPlaneEndpoint` in every certificate by itself, so the old one would be missing from all later ones. */
export function addCertificateNames({ api, listener }: ClusterContext): Step {
  return async () => {
    const config = await requireReadable(api, KUBEADM_CONFIG);
    if (!config) return [];
    const { controlPlaneEndpoint, apiServer } = configurationIn(config);
    const present = apiServer?.certSANs ?? [];
    const old = controlPlaneEndpoint ? parseServer(controlPlaneEndpoint).host : undefined;
    // A cluster that was made with the listener as its endpoint needs neither.
    const added =
      old === listener.host ? [] : [old ?? [], listener.host].flat().filter((name) => !present.includes(name));
    if (added.length === 0) return [];
    return [
      editEmbedded(api, config, `add ${added.join(" and ")} to apiServer.certSANs`, (file) =>
        file.set("apiServer", file.createNode({ ...apiServer, certSANs: [...present, ...added] })),
      ),
    ];
  };
}

/** A joining node cannot set tls-server-name, so it needs the listener's address in every certificate. */
export function certificatesToReissue({ inputs, listener }: ClusterContext): Instruction[] {
  return lackingName(inputs.memberList.members, listener.host).map(({ name }) => ({
    where: name,
    command: "kubemoor adopt node",
    purpose: `put ${listener.host} in its apiserver's certificate`,
  }));
}

/** `endpoint` is host:port. An empty one is removed, and with undefined nothing changes. */
export function setControlPlaneEndpoint({ api }: ClusterContext, endpoint: string | undefined): Step {
  return async () => {
    const config = await requireReadable(api, KUBEADM_CONFIG);
    if (!config || endpoint === undefined) return [];
    const field = "controlPlaneEndpoint";
    return endpoint
      ? [editEmbedded(api, config, `set ${field} to ${endpoint}`, (file) => file.set(field, endpoint))]
      : [editEmbedded(api, config, `remove ${field}`, (file) => file.delete(field))];
  };
}

/** The controller-manager then signs the ConfigMap again for each bootstrap token. */
export function setClusterInfo({ api }: ClusterContext, server: string | undefined): Step {
  return async () => {
    const info = await requireReadable(api, CLUSTER_INFO);
    return info && server
      ? [editEmbedded(api, info, `set the server to ${server}`, (file) => file.setIn(SERVER_FIELD, server))]
      : [];
  };
}
