// Some CNIs rely on what kube-proxy puts in the kernel, or take Service traffic before our rules see it.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { readText } from "../../base/files.js";
import { hasLink } from "../../kernel/links.js";
import { existingTables } from "../../kernel/nftables/client.js";
import { KUBE_PROXY_TABLES } from "../../kernel/nftables/tables.js";
import type { ApiClient } from "../../kube/api-client.js";
import { type Check, type CheckResult, failed, ok, todo } from "../check.js";

const FELIX_CONFIGURATION = "/apis/crd.projectcalico.org/v1/felixconfigurations/default";

export const portmapCheck: Check = { id: "portmap", run: ({ cniConfDir }) => checkPortmap(cniConfDir) };

export const calicoCheck: Check = {
  id: "calico",
  run: ({ cluster }) => checkCalico("session" in cluster ? cluster.session.api : undefined),
};

export const ciliumCheck: Check = {
  id: "cilium",
  async run({ balancer, proxy }) {
    const bypassed = [
      ...(proxy ? ["the proxy's topology keys"] : []),
      ...(balancer?.serviceIp ? ["--service-ip"] : []),
    ];
    if (bypassed.length === 0 || !(await hasLink("cilium_host")))
      return ok("Cilium bypasses no rule of kubemoor's on this node");
    return todo(
      `Cilium translates pods' ClusterIP traffic itself, so ${bypassed.join(" and ")} apply only to the host's own connections`,
      "Let Cilium replace kube-proxy, with the balancer's listener as its k8sServiceHost, and do without kubemoor's proxy and --service-ip.",
    );
  },
};

/** portmap jumps to the chain that it is given, and never creates it. */
export async function checkPortmap(dir: string): Promise<CheckResult> {
  // A node need not have a CNI yet.
  const names = (await readdir(dir).catch(() => [])).filter((name) => /\.(conflist|conf|json)$/.test(name));
  for (const path of names.sort().map((name) => join(dir, name))) {
    if (/"externalSetMarkChain"\s*:\s*"KUBE-MARK-MASQ"/.test(await readText(path)))
      return failed(
        `${path} has portmap use kube-proxy's chain KUBE-MARK-MASQ, without which pods with a hostPort cannot start`,
        `Remove externalSetMarkChain from ${path}, and from whatever writes that file, so that portmap makes a chain of its own.`,
      );
  }
  return ok(`no CNI configuration in ${dir} uses a chain of kube-proxy's`);
}

/** With nftablesMode Auto, Felix uses nftables only while it finds kube-proxy's table, and otherwise restarts into iptables. */
export async function checkCalico(api: ApiClient | undefined): Promise<CheckResult> {
  const tables = await existingTables(["ip calico", ...KUBE_PROXY_TABLES]);
  if (!tables.includes("ip calico") || tables.length === 1)
    return ok("Calico does not take its data plane from kube-proxy's table");
  // A kubelet may not read it, and the finding then says how to.
  const felix = await api?.get<{ spec?: { nftablesMode?: string } }>(FELIX_CONFIGURATION).catch(() => undefined);
  if (felix?.spec?.nftablesMode === "Enabled")
    return ok("Calico's nftablesMode is Enabled, so it does not need kube-proxy's table");
  const detail =
    "Calico uses nftables, and with nftablesMode Auto it restarts into iptables once kube-proxy's table is gone";
  const remedy = "Set spec.nftablesMode of FelixConfiguration default to Enabled";
  return felix ? failed(detail, `${remedy}.`) : todo(detail, `${remedy}, and give a --kubeconfig that may read it.`);
}
