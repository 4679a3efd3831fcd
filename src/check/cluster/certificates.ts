import { chooseListener } from "../../balancer/destination.js";
import { isLoopback } from "../../base/address.js";
import { membersLacking, type ObservedCluster } from "../../inspect/cluster/cluster.js";
import { configurationIn, parseAddress, serverIn } from "../../inspect/cluster/config-maps.js";
import { listenersOf } from "../../inspect/node/node.js";
import { checkCertificates, subjectOfName } from "../../replicas/compare/certificates.js";
import { describeFinding } from "../../replicas/report.js";
import { type CheckResult, failed, ok, todo, withCluster } from "../check.js";

export const certificatesCheck = withCluster("certificates", (cluster, { node }) => {
  const { host } = chooseListener(listenersOf(node));
  const result = judgeCertificates(cluster, isLoopback(host) ? host : "127.0.0.1");
  return result.state === "todo" && isJoinedThrough(cluster, host) ? { ...result, state: "failed" } : result;
});

/** A certificate that lacks the listener's address has yet to be issued again, and will then get every name in kubeadm's certSANs. */
export function judgeCertificates(cluster: ObservedCluster, listenerHost: string): CheckResult {
  const { members, clusterIp, kubeadm } = cluster;
  const certSANs = configurationIn(kubeadm.value).apiServer?.certSANs ?? [];
  const due = membersLacking(cluster, listenerHost).map(({ name }) => name);
  const coming = [listenerHost, ...certSANs].map(subjectOfName);
  const finding = checkCertificates(members, clusterIp.value ? [clusterIp.value] : [], Date.now()).findings.find(
    ({ subject, replicas }) => !coming.includes(subject) || replicas.some((name) => !due.includes(name)),
  );
  if (finding) return failed(`serving certificate ${describeFinding(finding)}`, finding.remedy);
  const whose = members.every(({ certificate }) => certificate) ? "the apiservers'" : "the reachable apiservers'";
  if (due.length === 0) return ok(`${whose} serving certificates have every name that clients need`);
  const isPrepared = certSANs.includes(listenerHost) || (kubeadm.unknown && isJoinedThrough(cluster, listenerHost));
  return todo(
    `the serving certificates of ${due.join(", ")} lack ${listenerHost}, so new nodes cannot join through the balancer`,
    `Existing nodes are not affected. Run ${isPrepared ? `kubemoor adopt node on ${due.join(", ")}` : "kubemoor adopt cluster"}.`,
  );
}

/** A machine that has yet to join can read only cluster-info. */
function isJoinedThrough({ kubeadm, clusterInfo }: ObservedCluster, host: string): boolean {
  const addresses = [configurationIn(kubeadm.value).controlPlaneEndpoint, serverIn(clusterInfo.value)];
  return addresses.some((address) => address && parseAddress(address).host === host);
}
