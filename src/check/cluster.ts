// Whether the control plane can be used without its load balancer.
import type { Labels } from "../api/objects.js";
import { isLoopback, parseServer } from "../base/address.js";
import { HTTPS_PORT } from "../kubeconfig/load.js";
import { checkCertificates, hasName } from "../replicas/compare/certificates.js";
import { describeFinding } from "../replicas/report.js";
import { type Check, clusterIpOf, failed, notChecked, ok, todo, withCluster } from "./types.js";

export const replicas: Check = {
  id: "replicas",
  run({ cluster }) {
    if (typeof cluster === "string")
      return failed(cluster, "Give --kubeconfig and --server, and open the apiservers' port to this node.");
    const { members } = cluster.memberList;
    const out = members.filter(({ state }) => state !== "ready");
    if (out.length > 0)
      return failed(
        out.map(({ address, state, reason }) => `${address} is ${state} (${reason})`).join("; "),
        "Every node must reach every apiserver directly: look at firewalls and routes.",
      );
    const names = members.map(({ name }) => name).join(", ");
    if (members.length > 1) return ok(`${names} answer directly`);
    return todo(`only ${names} is known`, "Add replicas, each with its own address in --advertise-address.");
  },
};

export const certificates = withCluster("certificates", (cluster) => {
  const { members } = cluster.memberList;
  const [finding] = checkCertificates(
    members,
    [clusterIpOf(cluster)].filter((ip) => ip !== undefined),
    Date.now(),
  ).findings;
  if (finding) return failed(describeFinding(finding), finding.remedy);
  const lacking = members.filter(({ certificate }) => certificate && !hasName(certificate.names, "127.0.0.1"));
  if (lacking.length === 0) return ok("they have every name that clients need");
  return todo(
    "they serve today's nodes, but lack 127.0.0.1, so new nodes cannot join through the balancer",
    "Add it to certSANs before the load balancer goes: see docs/joining.md.",
  );
});

export const permissions = withCluster("rights", async ({ memberList, session }) => {
  if (memberList.listed.unknown)
    return failed(
      "these credentials may not read the kubernetes endpoints",
      "Use a kubelet's kubeconfig, or grant get on endpoints/kubernetes in default.",
    );
  const may = async (kind: string, spec: object): Promise<boolean | undefined> => {
    const answer = await session.api
      .create<{ spec: object; status?: { allowed: boolean } }>(`/apis/authorization.k8s.io/v1/${kind}`, { spec })
      .catch(() => undefined);
    return answer?.status?.allowed;
  };
  const asProxy = {
    user: "system:serviceaccount:kube-system:kubemoor-proxy",
    resourceAttributes: { verb: "watch", group: "discovery.k8s.io", resource: "endpointslices" },
  };
  const proxyMay = await may("subjectaccessreviews", asProxy);
  if (proxyMay === false)
    return todo(
      "replicas can be discovered, but the proxy's service account has no rights yet",
      "Apply kubemoor manifests.",
    );
  return ok(`replicas can be discovered${proxyMay ? ", and the proxy's service account has its rights" : ""}`);
});

export const clusterInfo = withCluster("cluster-info", async ({ memberList }) => {
  const line = memberList.members.find(({ state }) => state === "ready")?.line;
  // kubeadm opens it to anonymous readers alone.
  const info = await line?.readJson<{ data?: Labels }>(
    "/api/v1/namespaces/kube-public/configmaps/cluster-info",
    "read it",
    { anonymously: true },
  );
  const server = /server: (\S+)/.exec(info?.value?.data?.kubeconfig ?? "")?.[1];
  if (!server) return notChecked("there is none to read");
  if (isLoopback(parseServer(server, HTTPS_PORT).host)) return ok(`new nodes are sent to ${server}`);
  return todo(
    `new nodes are sent to ${server}`,
    "Before that address goes, change it and controlPlaneEndpoint: see docs/joining.md.",
  );
});
