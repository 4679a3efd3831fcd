// Takes the proxy off its nodes. Its rules outlive it and outrank kube-proxy's, so its pods are first replaced by ones that delete them.
import type { ObjectMeta } from "../../api/objects.js";
import { ConfigError } from "../../base/errors.js";
import { listSome } from "../../base/text.js";
import { NAMESPACE, PROXY_NAME } from "../../deploy/rbac.js";
import { proxyCleanupPod } from "../../deploy/workloads.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { type Action, Procedure, type ProcedureOptions, type ProcedureResult } from "../procedure.js";
import { awaitRollout, type ClusterContext, type DaemonSetRollout, daemonSetPath } from "./context.js";
import { KUBE_PROXY } from "./kube-proxy.js";
import { MAX_NAMES } from "./remaining.js";

interface ScheduledPod {
  readonly metadata: ObjectMeta;
  readonly spec: { readonly nodeName?: string };
  readonly status?: { readonly conditions?: readonly { type: string; status: string }[] };
}

export function isFromHelm({ metadata }: DaemonSetRollout): boolean {
  return metadata.labels?.["app.kubernetes.io/managed-by"] === "Helm";
}

export function planRemoval(cluster: ClusterContext, daemonSet: DaemonSetRollout): Action[] {
  const remove = (): Promise<unknown> => cluster.api.delete(daemonSetPath(PROXY_NAME));
  return [
    ...planCleanup(cluster, daemonSet),
    { summary: `delete DaemonSet ${NAMESPACE}/${PROXY_NAME}`, apply: remove },
  ];
}

/** Runs `kubemoor cleanup proxy --daemonset`, which is the chart's hook. `reference` is NAMESPACE/NAME. */
export async function cleanUpDaemonSet(
  api: ApiClient,
  reference: string,
  options: ProcedureOptions,
): Promise<ProcedureResult> {
  const [, namespace, name] = /^([a-z\d-]+)\/([a-z\d][a-z\d.-]*)$/.exec(reference) ?? [];
  if (!namespace || !name) throw new ConfigError(`--daemonset: ${JSON.stringify(reference)} is not NAMESPACE/NAME`);
  const procedure = new Procedure(options);
  const daemonSet = await getIfExists<DaemonSetRollout>(api, daemonSetPath(name, namespace));
  if (!daemonSet) return procedure.result([`There is no DaemonSet ${reference}.`]);
  if (daemonSet.metadata.labels?.["app.kubernetes.io/name"] !== PROXY_NAME)
    throw new ConfigError(`DaemonSet ${reference} is not kubemoor's proxy`);

  const nodes = await nodesWithoutKubeProxy(api, namespace);
  const remedy = "Bring kube-proxy back first. To leave the rules where they are, give Helm --no-hooks.";
  if (nodes.length > 0)
    procedure.refuseFor([
      `No Service would work on ${listSome(nodes, MAX_NAMES)}, where kube-proxy is not ready. ${remedy}`,
    ]);
  await procedure.run([async () => planCleanup({ api, narrator: options.narrator }, daemonSet)], null);
  return procedure.result([]);
}

function planCleanup(
  cluster: Pick<ClusterContext, "api" | "narrator">,
  { metadata, spec }: DaemonSetRollout,
): Action[] {
  const { name = "", namespace } = metadata;
  const pod = proxyCleanupPod(spec.template.spec.containers[0]?.image ?? "");
  return [
    {
      summary: `have DaemonSet ${namespace}/${name} delete its rules on each node`,
      apply: () => cluster.api.patch(daemonSetPath(name, namespace), { spec: { template: { spec: pod } } }),
    },
    awaitRollout(cluster, name, namespace),
  ];
}

async function nodesWithoutKubeProxy(api: ApiClient, namespace: string): Promise<string[]> {
  const podsIn = async (where: string, labelSelector?: string): Promise<ScheduledPod[]> =>
    (await api.list<ScheduledPod>(`/api/v1/namespaces/${where}/pods`, { labelSelector })).items;
  // Distributions label kube-proxy's pods differently, and all name them alike.
  const isKubeProxy = ({ metadata, status }: ScheduledPod): boolean =>
    Boolean(
      metadata.name?.startsWith(`${KUBE_PROXY}-`) &&
      status?.conditions?.some((each) => each.type === "Ready" && each.status === "True"),
    );
  const served = new Set((await podsIn(NAMESPACE)).filter(isKubeProxy).map(({ spec }) => spec.nodeName));
  const ours = await podsIn(namespace, `app.kubernetes.io/name=${PROXY_NAME}`);
  return ours.flatMap(({ spec }) => spec.nodeName ?? []).filter((node) => !served.has(node));
}
