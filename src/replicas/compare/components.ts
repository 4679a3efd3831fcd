// The feature gates of kubelets and other components, against those that the apiservers agree on.
import { hasStatusCode } from "../../api/errors.js";
import type { Labels, ObjectMeta } from "../../api/objects.js";
import { groupBy, mapConcurrently } from "../../base/collections.js";
import { messageOf } from "../../base/errors.js";
import { listSome } from "../../base/text.js";
import { SECOND } from "../../base/time/clock.js";
import type { ApiClient } from "../../kube/api-client.js";
import { readExposed } from "../observe/metrics-text.js";
import type { Observation } from "../observe/observe.js";
import { listIfAllowed } from "../observe/shared-objects.js";
import type { Checked, Finding, Reading } from "../report.js";

/** Each is passed on by an apiserver to a kubelet. */
const AT_ONCE = 16;
const KUBELET_TIMEOUT_MS = 5 * SECOND;
const MAX_NAMED = 3;

type Component = Reading<Labels> & { readonly name: string };

interface PodObject {
  metadata: ObjectMeta;
  spec?: { containers?: { command?: string[]; args?: string[] }[] };
}

export async function checkComponents(api: ApiClient, replicas: readonly Observation[]): Promise<Checked> {
  const components = (await Promise.all([kubelets(api), configuredInPods(api), kubeProxy(api)])).flat();
  const ours = replicas.flatMap(({ exposed }) => (exposed.value ? [exposed.value.gates] : []));
  const findings = Object.entries(ours[0] ?? {}).flatMap(([gate, value]): Finding[] => {
    const others = components.filter((each) => (each.value?.[gate] ?? value) !== value).map(({ name }) => name);
    if (others.length === 0 || ours.some((gates) => gates[gate] !== value)) return [];
    const values = { apiservers: value, [listSome(others, MAX_NAMED)]: value === "on" ? "off" : "on" };
    return [
      {
        topic: "components",
        subject: gate,
        values,
        replicas: [],
        consequence: "The API may accept a field that this component ignores, or drop one that it needs.",
        remedy: "Give it the apiservers' gates and minor version.",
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
    unknown: ours.length > 0 ? unknown : ["the apiservers' own gates are unknown"],
  };
}

async function kubelets(api: ApiClient): Promise<Component[]> {
  const nodes = await listIfAllowed<{ metadata: ObjectMeta }>(api, "/api/v1/nodes");
  if (!nodes.value) return [{ name: "kubelets", ...nodes }];
  return mapConcurrently(nodes.value, AT_ONCE, async ({ metadata }): Promise<Component> => {
    const name = `kubelet ${metadata.name}`;
    try {
      const text = await api.get<string>(`/api/v1/nodes/${metadata.name}/proxy/metrics`, {
        timeoutMs: KUBELET_TIMEOUT_MS,
      });
      return { name, value: readExposed(text).gates };
    } catch (error) {
      return {
        name,
        unknown: hasStatusCode(error, 403) ? "it needs the permission to get nodes/proxy" : messageOf(error),
      };
    }
  });
}

/** These listen on loopback, so only the gates that their command line sets can be known. */
async function configuredInPods(api: ApiClient): Promise<Component[]> {
  const labelSelector = "component in (kube-controller-manager,kube-scheduler)";
  const pods = await listIfAllowed<PodObject>(api, "/api/v1/namespaces/kube-system/pods", { labelSelector });
  if (!pods.value) return [{ name: "controller-managers and schedulers", ...pods }];
  return pods.value.map(({ metadata, spec }) => {
    const line = spec?.containers?.flatMap(({ command = [], args = [] }) => [...command, ...args]).join(" ") ?? "";
    return { name: metadata.name ?? "", value: gatesIn(line.match(/--feature-gates[= ]\S+/g)?.join() ?? "") };
  });
}

async function kubeProxy(api: ApiClient): Promise<Component[]> {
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
