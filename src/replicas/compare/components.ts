// Compares the feature gates of kubelets and other components with those that the apiservers agree on.
import { hasStatusCode } from "../../api/errors.js";
import type { Labels, ObjectMeta } from "../../api/objects.js";
import { groupBy, mapConcurrently } from "../../base/collections.js";
import { messageOf } from "../../base/errors.js";
import { listSome } from "../../base/text.js";
import { SECOND } from "../../base/time/clock.js";
import type { ApiClient } from "../../kube/api-client.js";
import { readComponentMetrics } from "../observe/metrics-text.js";
import type { Observation } from "../observe/observe.js";
import { needsPermission, type Reading } from "../observe/reading.js";
import { listIfAllowed } from "../observe/shared-objects.js";
import type { Finding, TopicResult } from "../report.js";

/** An apiserver proxies each of these requests to a kubelet, so their number is limited. */
const KUBELETS_AT_ONCE = 16;
/** A dead node never answers, and must not hold up the report. */
const KUBELET_TIMEOUT_MS = 5 * SECOND;
const MAX_NAMED = 3;

type ComponentGates = Reading<Labels> & { readonly name: string };

interface ControlPlanePod {
  metadata: ObjectMeta;
  spec?: { containers?: { command?: string[]; args?: string[] }[] };
}

export async function checkComponents(api: ApiClient, replicas: readonly Observation[]): Promise<TopicResult> {
  const components = (await Promise.all([kubelets(api), configuredInPods(api), kubeProxy(api)])).flat();
  const apiserverGates = replicas.flatMap(({ metrics }) => (metrics.value ? [metrics.value.gates] : []));
  const findings = Object.entries(apiserverGates[0] ?? {}).flatMap(([gate, value]): Finding[] => {
    const others = components.filter((each) => (each.value?.[gate] ?? value) !== value).map(({ name }) => name);
    if (others.length === 0 || apiserverGates.some((gates) => gates[gate] !== value)) return [];
    const values = { apiservers: value, [listSome(others, MAX_NAMED)]: value === "on" ? "off" : "on" };
    return [
      {
        topic: "components",
        subject: gate,
        values,
        replicas: [],
        consequence: "The API may accept a field that this component ignores, or drop one that it needs.",
        remedy: "Give that component the apiservers' feature gates and minor version.",
      },
    ];
  });
  const unread = groupBy(
    components.filter(({ unknown }) => unknown),
    ({ unknown = "" }) => unknown,
  );
  const unknown = unread.map(
    (same) =>
      `${listSome(
        same.map(({ name }) => name),
        MAX_NAMED,
      )}: ${same[0].unknown}`,
  );
  return {
    topic: "components",
    findings,
    unknown: apiserverGates.length > 0 ? unknown : ["the apiservers' own feature gates cannot be read"],
  };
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
