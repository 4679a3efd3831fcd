// Some CNIs rely on what kube-proxy puts in the kernel, or take Service traffic before our rules see it.
import { valueOf } from "../../api/reading.js";
import type { FelixConfiguration } from "../../inspect/cluster/own-objects.js";
import type { ObservedNode } from "../../inspect/node/node.js";
import { KUBE_PROXY_TABLES } from "../../kernel/nftables/tables.js";
import { type Check, type CheckResult, failed, ok, todo } from "../check.js";

export const portmapCheck: Check = { id: "portmap", run: ({ node }) => checkPortmap(node) };

export const calicoCheck: Check = { id: "calico", run: ({ node, cluster }) => checkCalico(node, cluster?.felix) };

export const ciliumCheck: Check = {
  id: "cilium",
  run({ node: { balancer, proxy, links } }) {
    const bypassed = [
      ...(proxy.status ? ["the proxy's topology keys"] : []),
      ...(balancer.status?.serviceIp ? ["--service-ip"] : []),
    ];
    if (bypassed.length === 0 || !valueOf(links).some(({ name }) => name === "cilium_host"))
      return ok("Cilium bypasses no rule of kubemoor's on this node");
    return todo(
      `Cilium translates pods' ClusterIP traffic itself, so ${bypassed.join(" and ")} apply only to the host's own connections`,
      "Let Cilium replace kube-proxy, with the balancer's listener as its k8sServiceHost, and do without kubemoor's proxy and --service-ip.",
    );
  },
};

/** portmap jumps to the chain that it is given, and never creates it. */
export function checkPortmap({ files, settings: { cniConfDir: dir } }: ObservedNode): CheckResult {
  for (const path of files.pathsIn(dir).filter((each) => /\.(conflist|conf|json)$/.test(each))) {
    if (/"externalSetMarkChain"\s*:\s*"KUBE-MARK-MASQ"/.test(files.text(path) ?? ""))
      return failed(
        `${path} has portmap use kube-proxy's chain KUBE-MARK-MASQ, without which pods with a hostPort cannot start`,
        `Remove externalSetMarkChain from ${path}, and from whatever writes that file, so that portmap makes a chain of its own.`,
      );
  }
  return ok(`no CNI configuration in ${dir} uses a chain of kube-proxy's`);
}

/** With nftablesMode Auto, Felix uses nftables only while it finds kube-proxy's table, and otherwise restarts into iptables. */
export function checkCalico(node: ObservedNode, felix: FelixConfiguration | undefined): CheckResult {
  const tables = valueOf(node.tables);
  if (!tables.includes("ip calico") || !KUBE_PROXY_TABLES.some((table) => tables.includes(table)))
    return ok("Calico does not take its data plane from kube-proxy's table");
  if (felix?.spec?.nftablesMode === "Enabled")
    return ok("Calico's nftablesMode is Enabled, so it does not need kube-proxy's table");
  const detail =
    "Calico uses nftables, and with nftablesMode Auto it restarts into iptables once kube-proxy's table is gone";
  const remedy = "Set spec.nftablesMode of FelixConfiguration default to Enabled";
  return felix ? failed(detail, `${remedy}.`) : todo(detail, `${remedy}, and give a --kubeconfig that may read it.`);
}
