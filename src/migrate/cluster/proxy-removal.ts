// Takes the proxy off its nodes. Its rules outlive it, so its pods are first replaced by ones that delete them.
import { isReady, type PodObject } from "../../api/objects.js";
import { chooseListener } from "../../balancer/destination.js";
import type { Endpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { listSome } from "../../base/text.js";
import { foregroundClock, SECOND } from "../../base/time/clock.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { NAMESPACE, PROXY_NAME } from "../../deploy/rbac.js";
import { proxyCleanupPod } from "../../deploy/workloads.js";
import {
  type DaemonSetRollout,
  daemonSetPath,
  deadNodesOf,
  KUBE_PROXY,
  listNodes,
} from "../../inspect/cluster/installation.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { resolveProxySettings } from "../../proxy/settings/kube-proxy-config.js";
import { carryOut, type PlanOptions, type PlanOutcome } from "../plan.js";
import type { ClusterAction } from "./actions.js";
import { MAX_NAMES } from "./remaining.js";
import { awaitRollout, type DeadNodes } from "./rollout.js";

/** A large cluster's Nodes are costly to list, and a kubelet renews its Lease no more often. */
const NODES_INTERVAL_MS = 10 * SECOND;

/** Runs `kubemoor cleanup proxy --daemonset`, which is the chart's hook. `reference` is NAMESPACE/NAME. */
export async function cleanUpDaemonSet(api: ApiClient, reference: string, options: PlanOptions): Promise<PlanOutcome> {
  const [, namespace, name] = /^([a-z\d-]+)\/([a-z\d][a-z\d.-]*)$/.exec(reference) ?? [];
  if (!namespace || !name) throw new ConfigError(`--daemonset: ${JSON.stringify(reference)} is not NAMESPACE/NAME`);
  const daemonSet = await getIfExists<DaemonSetRollout>(api, daemonSetPath(name, namespace));
  if (!daemonSet) return { instructions: [], notes: [`There is no DaemonSet ${reference}.`] };
  if (daemonSet.metadata.labels?.["app.kubernetes.io/name"] !== PROXY_NAME)
    throw new ConfigError(`DaemonSet ${reference} is not kubemoor's proxy`);

  const findDeadNodes = deadNodeFinder(api);
  const deadNodes = await findDeadNodes();
  const nodes = (await nodesWithoutKubeProxy(api, namespace)).filter((node) => !deadNodes.includes(node));
  const remedy = "Bring kube-proxy back first. To leave the rules where they are, give Helm --no-hooks.";
  const obstacle = `No Service would work on ${listSome(nodes, MAX_NAMES)}, where kube-proxy is not ready. ${remedy}`;
  const plan = {
    obstacles: nodes.length > 0 ? [obstacle] : [],
    actions: planCleanup(daemonSet, options.force ? undefined : kubeProxyMetrics(undefined), findDeadNodes),
    notes: noteDeadNodes(deadNodes),
  };
  return carryOut(plan, { api, clock: foregroundClock, waiting: options.narrator.waiting }, options);
}

/** kube-proxy's pod has no readiness probe, so each node waits until its metrics at `metrics` show a sync. */
export function planCleanup(
  { metadata, spec }: DaemonSetRollout,
  metrics: Endpoint | undefined,
  deadNodes: DeadNodes,
): ClusterAction[] {
  const { name = "", namespace } = metadata;
  const pod = proxyCleanupPod(spec.template.spec.containers[0]?.image ?? "", metrics);
  return [
    {
      summary: `have DaemonSet ${namespace}/${name} delete its rules on each node, once kube-proxy has written its own`,
      apply: ({ api }) => api.patch(daemonSetPath(name, namespace), { spec: { template: { spec: pod } } }),
    },
    awaitRollout(name, deadNodes, namespace),
  ];
}

function deadNodeFinder(api: ApiClient): () => Promise<readonly string[]> {
  let latest = { at: -Infinity, names: [] as readonly string[] };
  return async () => {
    if (foregroundClock.now() - latest.at >= NODES_INTERVAL_MS)
      latest = { names: deadNodesOf({ nodes: await listNodes(api) }), at: foregroundClock.now() };
    return latest.names;
  };
}

export function noteDeadNodes(deadNodes: readonly string[]): string[] {
  return deadNodes.length > 0
    ? [`If ${deadNodes.join(" or ")} comes back without a reboot, run kubemoor cleanup proxy there.`]
    : [];
}

export function kubeProxyMetrics(config: YamlFile | undefined): Endpoint | undefined {
  const address = resolveProxySettings({ flags: {}, env: {}, file: config }).values.metricsBindAddress;
  return address && chooseListener([address]);
}

async function nodesWithoutKubeProxy(api: ApiClient, namespace: string): Promise<string[]> {
  const podsIn = async (where: string, labelSelector?: string): Promise<PodObject[]> =>
    (await api.list<PodObject>(`/api/v1/namespaces/${where}/pods`, { labelSelector })).items;
  // Distributions label kube-proxy's pods differently, and all name them alike.
  const isKubeProxy = (pod: PodObject): boolean =>
    Boolean(pod.metadata.name?.startsWith(`${KUBE_PROXY}-`) && isReady(pod));
  const served = new Set((await podsIn(NAMESPACE)).filter(isKubeProxy).map(({ spec }) => spec.nodeName));
  const ours = await podsIn(namespace, `app.kubernetes.io/name=${PROXY_NAME}`);
  return ours.flatMap(({ spec }) => spec.nodeName ?? []).filter((node) => !served.has(node));
}
