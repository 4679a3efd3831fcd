// Names a fault that every replica has, so that nobody is moved for it. It does no I/O.
import type { ServedCertificate } from "../../api/served-certificate.js";
import { assessmentOf, type ReplicaHealth } from "../health/state.js";
import { mayServe } from "../picker/order.js";

export interface Examined {
  readonly name: string;
  readonly health: ReplicaHealth;
  readonly certificate: ServedCertificate | undefined;
}

export interface Circumstances {
  /** The name that this node's kubeconfig verifies, if it leads through the balancer. */
  readonly kubeconfigName: string | undefined;
  /** No replica has served since one failed its etcd check. An apiserver without etcd is soon restarted, and then cannot say so. */
  readonly wasEtcdLost: boolean;
}

export function describeSharedFault(
  replicas: readonly Examined[],
  { kubeconfigName, wasEtcdLost }: Circumstances,
): string | undefined {
  const assessed = replicas.map((replica) => ({ ...replica, ...assessmentOf(replica.health) }));
  const usable = assessed.filter(({ state }) => mayServe(state));
  if (usable.length > 0) {
    const certificates = usable.flatMap(({ certificate }) => certificate ?? []);
    const isLacking =
      kubeconfigName && certificates.length > 0 && !certificates.some((each) => each.covers(kubeconfigName));
    return isLacking
      ? `no working replica's certificate has the name ${kubeconfigName}, which this node's kubeconfig verifies; add it to the apiservers' certSANs, or set tls-server-name to kubernetes in the kubeconfig`
      : undefined;
  }

  if (wasEtcdLost) return `${describeLostEtcd(replicas)}. Open connections are kept`;
  const untrusted = assessed.filter(({ state }) => state === "untrusted");
  if (untrusted.length > 0)
    return `no working replica has a certificate that a new client accepts (${untrusted.map(({ name, reason }) => `${name}: ${reason}`).join("; ")}); check this node's clock and CA, or run kubeadm certs renew apiserver on each control-plane node, which is noticed within 30 s. Open connections are kept`;
  return undefined;
}

/** Call it only while no replica serves, and one has failed its etcd check. */
export function describeLostEtcd(replicas: readonly Pick<Examined, "name" | "health">[]): string {
  const namesOf = (lacksEtcd: boolean): string[] =>
    replicas.flatMap(({ name, health }) => (health.lacksEtcd === lacksEtcd ? name : [])).toSorted();
  const [failing, silent] = [namesOf(true), namesOf(false)];
  const evidence = [
    failing.length > 0
      ? `/readyz fails its etcd check on ${failing.join(", ")}`
      : "the last replica to answer had failed its etcd check",
    silent.length > 0 && `${silent.join(", ")} ${silent.length > 1 ? "do" : "does"} not serve either`,
  ];
  // This machine may be cut off together with one member, or know of only one replica.
  const doubt = failing.length > 1 && 2 * failing.length > replicas.length ? "" : ", as far as this machine can see";
  return `etcd has lost its quorum${doubt}: ${evidence.filter(Boolean).join(", and ")}. kubemoor check on a control-plane node shows its members`;
}
