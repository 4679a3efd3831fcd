// Replaces the cluster's CA by hand, in the order that Kubernetes documents: trust both, reissue everything, and drop the old one.
import { parse } from "yaml";
import { waitFor } from "../wait.js";
import type { KubeadmCluster } from "./cluster.js";
import type { SystemdNode } from "./systemd-node.js";

const PKI = "/etc/kubernetes/pki";
const KUBELET_PEM = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/** A pod's volume gets a new CA within a kubelet's sync period, and a stopped container restarts after a back-off. */
const SETTLE_TIMEOUT_MS = 180_000;

/** `afterEachStage` lets the lab's own clients follow. Resolves to the new CA. No balancer is restarted. */
export async function rotateCa(cluster: KubeadmCluster, afterEachStage: () => void): Promise<string> {
  const { control } = cluster;
  const nodes = [...cluster.nodes.values()];
  const controlPlane = nodes.filter(({ name }) => name.startsWith("cp"));
  await control.run("kubeadm init phase certs ca --cert-dir=/root/new-ca --kubernetes-version=v1.34.3");
  const [ca, key] = [control.read("/root/new-ca/ca.crt"), control.read("/root/new-ca/ca.key")];
  const both = ca + control.read(`${PKI}/ca.crt`);

  for (const node of nodes) await trust(node, both);
  afterEachStage();
  for (const node of controlPlane) {
    await node.write(`${PKI}/ca.key`, key);
    // The signer takes only one certificate. The edit also restarts the controller-manager, which then publishes both.
    await node.write(`${PKI}/signer.crt`, ca);
    await node.run(
      `sed -i '/cluster-signing-cert-file/s/ca.crt/signer.crt/' /etc/kubernetes/manifests/kube-controller-manager.yaml`,
    );
  }
  const isInEveryPod = async (node: SystemdNode): Promise<boolean> =>
    (await node.run(
      "sleep 1; for file in /var/lib/kubelet/pods/*/volumes/*/kube-api-access-*/ca.crt; do grep -c BEGIN $file; done | sort -u",
    )) === "2\n";
  for (const node of nodes)
    await waitFor(`the pods of ${node.name} to get both CAs`, () => isInEveryPod(node), SETTLE_TIMEOUT_MS);

  for (const node of nodes) await renewKubelet(control, node);
  for (const node of controlPlane) {
    const names = "admin.conf controller-manager.conf scheduler.conf apiserver-kubelet-client";
    await node.run(
      `for name in ${names}; do kubeadm certs renew $name; done; cp /etc/kubernetes/admin.conf .kube/config`,
    );
    await node.attempt("pkill -f '^kube-(controller-manager|scheduler) '");
  }
  for (const node of controlPlane) await node.run("kubeadm certs renew apiserver");
  afterEachStage();

  for (const node of nodes) await trust(node, ca);
  afterEachStage();
  return ca;
}

/** kubectl writes each file in its own way, which must keep kubemoor's extensions. */
async function trust(node: SystemdNode, certificates: string): Promise<void> {
  await node.write(`${PKI}/ca.crt`, certificates);
  await node.run(`for file in /etc/kubernetes/*.conf $(ls .kube/config); do
    name=$(kubectl --kubeconfig=$file config view --minify -o jsonpath='{.clusters[0].name}')
    kubectl --kubeconfig=$file config set-cluster $name --embed-certs --certificate-authority=${PKI}/ca.crt
  done`);
}

async function renewKubelet(control: SystemdNode, node: SystemdNode): Promise<void> {
  const config =
    "kubectl get -n kube-system configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration} > cluster.yaml";
  const issued = await control.run(
    `${config}; kubeadm kubeconfig user --config=cluster.yaml --org=system:nodes --client-name=system:node:${node.name}`,
  );
  const { user } = parse(issued).users[0];
  await node.write(
    KUBELET_PEM,
    ["client-certificate-data", "client-key-data"].map((field) => Buffer.from(user[field], "base64")).join(""),
  );
  await node.run("systemctl restart kubelet");
}
