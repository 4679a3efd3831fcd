// Reads the feature gates of kubelets and other components.
import { hasStatusCode } from "../../api/errors.js";
import type { Labels, ObjectMeta } from "../../api/objects.js";
import { needsPermission, type Reading } from "../../api/reading.js";
import { mapConcurrently } from "../../base/collections.js";
import { messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import type { ApiClient } from "../../kube/api-client.js";
import { readComponentMetrics } from "./metrics-text.js";
import { listIfAllowed } from "./shared-objects.js";

/** An apiserver proxies each of these requests to a kubelet, so their number is limited. */
const KUBELETS_AT_ONCE = 16;
/** A dead node never answers, and must not hold up the report. */
const KUBELET_TIMEOUT_MS = 5 * SECOND;

export type ComponentGates = Reading<Labels> & { readonly name: string };

interface ControlPlanePod {
  metadata: ObjectMeta;
  spec?: { containers?: { command?: string[]; args?: string[] }[] };
}

export async function readComponentGates(api: ApiClient): Promise<ComponentGates[]> {
  return (await Promise.all([kubelets(api), configuredInPods(api), kubeProxy(api)])).flat();
}

async function kubelets(api: ApiClient): Promise<ComponentGates[]> {
  const nodes = await listIfAllowed<{ metadata: ObjectMeta }>(api, "/api/v1/nodes");
  if (!nodes.value) return [{ name: "kubelets", ...nodes }];
  return mapConcurrently(nodes.value, KUBELETS_AT_ONCE, async ({ metadata }): Promise<ComponentGates> => {
    const name = `kubelet ${metadata.name}`;
    try {
      const text = await api.get<string>(`/api/v1/nodes/${metadata.name}/proxy/metrics`, {
        timeoutMs: KUBELET_TIMEOUT_MS,
      });
      return { name, value: readComponentMetrics(text).gates };
    } catch (error) {
      return {
        name,
        unknown: hasStatusCode(error, 403) ? needsPermission("get nodes/proxy") : messageOf(error),
      };
    }
  });
}

/** Controller-managers and schedulers listen on loopback, so only the gates that their command line sets can be known. */
async function configuredInPods(api: ApiClient): Promise<ComponentGates[]> {
  const labelSelector = "component in (kube-controller-manager,kube-scheduler)";
  const pods = await listIfAllowed<ControlPlanePod>(api, "/api/v1/namespaces/kube-system/pods", { labelSelector });
  if (!pods.value) return [{ name: "controller-managers and schedulers", ...pods }];
  return pods.value.map(({ metadata, spec }) => {
    const commandLine =
      spec?.containers?.flatMap(({ command = [], args = [] }) => [...command, ...args]).join(" ") ?? "";
    return { name: metadata.name ?? "", value: gatesIn(commandLine.match(/--feature-gates[= ]\S+/g)?.join() ?? "") };
  });
}

async function kubeProxy(api: ApiClient): Promise<ComponentGates[]> {
  const maps = await listIfAllowed<{ data?: Labels }>(api, "/api/v1/namespaces/kube-system/configmaps", {
    fieldSelector: "metadata.name=kube-proxy",
  });
  if (!maps.value) return [{ name: "kube-proxy", ...maps }];
  return maps.value.map(({ data }) => ({
    name: "kube-proxy",
    value: gatesIn(/^featureGates:.*(\n .*)*/m.exec(data?.["config.conf"] ?? "")?.[0] ?? ""),
  }));
}

function gatesIn(text: string): Labels {
  return Object.fromEntries(
    Array.from(text.matchAll(/(\w+)(?:=|: *)(true|false)/gi), ([, gate, value]) => [
      gate,
      value?.toLowerCase() === "true" ? "on" : "off",
    ]),
  );
}
