import { valueOf } from "../../api/reading.js";
import { TABLES } from "../../kernel/nftables/tables.js";
import { PROXY_STATUS } from "../../proxy/status.js";
import { type Check, failed, ok, todo } from "../check.js";

/** Cilium, Calico's eBPF mode, kube-router, Antrea and OVN-Kubernetes make these links. */
const CNI_LINKS = ["cilium_host", "bpfin.cali", "kube-dummy-if", "antrea-gw0", "ovn-k8s-mp0"];

export const serviceProxyCheck: Check = {
  id: "service-proxy",
  run({ node, neighbours, cluster }) {
    if (node.proxy.state === "stuck") return failed(node.proxy.reason, PROXY_STATUS.stuckRemedy);
    const proxy = node.proxy.status;
    if (proxy && !(proxy.synced && proxy.healthy))
      return failed(
        proxy.synced
          ? "kubemoor's proxy is stuck, so this node's rules are out of date"
          : "kubemoor's proxy has not finished its first sync",
        "Run kubemoor status proxy for the cause.",
      );
    const hasOurRules = node.tables.value?.some((table) => table === TABLES.proxy4 || table === TABLES.proxy6);
    if (node.programs("kube-proxy").length > 0) {
      if (proxy)
        return todo("kube-proxy runs beside kubemoor's proxy", "Stop kube-proxy, and run kubemoor cleanup kube-proxy.");
      return hasOurRules
        ? todo("kube-proxy serves this node, where kubemoor's proxy has left its rules", "Run kubemoor cleanup proxy.")
        : ok("kube-proxy serves this node");
    }
    const leftovers = valueOf(neighbours.leftovers)
      .map(({ name }) => name)
      .join(", ");
    if (leftovers)
      return proxy
        ? failed(`kube-proxy has stopped, and left ${leftovers}`, "Run kubemoor cleanup kube-proxy.")
        : failed(
            `no service proxy runs, and only stale rules serve this node (kube-proxy has left ${leftovers})`,
            "Start kubemoor's proxy or kube-proxy.",
          );
    if (node.proxy.state === "absent" && node.settings.proxy.proxyAdminListen && hasOurRules)
      return failed(
        `kubemoor's proxy has left rules on this node, but ${node.proxy.reason}`,
        "Start that proxy. If another service proxy has taken its place, run kubemoor cleanup proxy.",
      );
    const link = valueOf(node.links).find(({ name }) => CNI_LINKS.some((prefix) => name.startsWith(prefix)))?.name;
    if (link)
      return todo(
        `the link ${link} belongs to a CNI that may proxy Services itself`,
        "Run only one service proxy: turn the CNI's off, or do without kubemoor's.",
      );
    if (!proxy)
      return todo(
        "no service proxy runs on this node",
        remedyForNone(node.hasJoined, Boolean(cluster?.kubeProxy.value)),
      );
    const staleness = proxy.apiserver ? "" : ", but it reaches no healthy apiserver, so its rules may be out of date";
    return ok(`kubemoor's proxy is the only service proxy on this node${staleness}`);
  },
};

function remedyForNone(hasJoined: boolean, hasKubeProxy: boolean): string {
  if (!hasJoined) return "The cluster's own starts here after the join.";
  return hasKubeProxy
    ? "Look at this node's proxy pod in kube-system, which may still be starting."
    : "Apply the output of kubemoor manifests.";
}
