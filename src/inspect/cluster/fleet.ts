// Reads what each node's balancer last reported.
import { type BalancerReport, readReport, REPORT_ANNOTATION } from "../../api/annotations/balancer-report.js";
import { hasStatusCode } from "../../api/errors.js";
import { type ApiServerReplica, REPLICAS } from "../../api/kubemoor.js";
import { isReady, type ObjectMeta, type PodObject } from "../../api/objects.js";
import { SECOND } from "../../base/time/clock.js";
import { PROXY_NAME } from "../../deploy/rbac.js";
import { IDLE_CONTAINER } from "../../deploy/workloads.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { Session } from "../../kube/session.js";
import { type DrainInForce, drainsIn } from "../../replicas/drains-in-force.js";
import { LiveReports, type Progress } from "../../replicas/fleet/live-reports.js";
import { listIfAllowed } from "../../replicas/observe/shared-objects.js";

/** Up to a hundred nodes are asked for a report without the user's asking, since that many answer within a second. */
const ASKED_UNBIDDEN = 100;
/** A report that nobody asked for is taken for the present for this long. */
const CURRENT_MS = 15 * SECOND;

/** `kubemoor nodes -o json` prints these. They only ever gain fields. */
export interface FleetNode {
  readonly name: string;
  /** The kubelet needs no load balancer, by a report that is not overdue. */
  readonly adopted: boolean;
  /** The balancer has stopped reporting, so the report may no longer be true. */
  readonly overdue: boolean;
  readonly report: BalancerReport | null;
  /** The error says why the Node's annotation could not be read. */
  readonly error: string | null;
}

export interface FleetView extends FleetNode {
  readonly ready: boolean;
  /** `answered` is null unless the balancers were asked. */
  readonly answered: boolean | null;
  /** The node has only just written its report, and is Ready. */
  readonly current: boolean;
  /** The pods on the node show its proxy's state, which is null if none is a service proxy or they cannot be listed. */
  readonly proxy: "ready" | "not ready" | "kube-proxy" | null;
}

export interface Fleet {
  readonly nodes: readonly FleetView[];
  readonly drains: readonly DrainInForce[];
}

/** A small fleet is asked to report first, and with `isLive` any is. */
export async function readFleet(session: Session, isLive: boolean, progress: Progress): Promise<Fleet> {
  const [{ value: objects }, proxies] = await Promise.all([
    listIfAllowed<ApiServerReplica>(session.api, REPLICAS),
    readProxies(session.api, progress),
  ]);
  const { listed, wasAsked } = await LiveReports.during(session, progress, async (live) => {
    if (isLive) return { listed: await live.askAndWait(), wasAsked: true };
    const isWorthAsking = objects && live.nodes.length <= ASKED_UNBIDDEN && live.nodes.some(({ report }) => report);
    const answers = isWorthAsking && (await live.askAndWait({ awaitsNewcomers: false }).catch(unlessForbidden));
    return { listed: answers || live.nodes, wasAsked: Boolean(answers) };
  });
  const now = Date.now();
  const nodes = listed.map(({ name, metadata, isReady: ready, hasAnswered, report }) => ({
    ...fleetNodeOf(metadata, now),
    ready,
    answered: wasAsked ? hasAnswered : null,
    current: wasAsked ? hasAnswered : ready && Math.abs(now - Date.parse(report?.reportedAt ?? "")) < CURRENT_MS,
    proxy: proxies.get(name) ?? null,
  }));
  const named = nodes.flatMap(({ report }) => report?.drained ?? []);
  return { nodes, drains: drainsIn(objects ?? [], named) };
}

/** The reports are then shown as the past, which says enough. */
function unlessForbidden(error: unknown): undefined {
  if (!hasStatusCode(error, 403)) throw error;
}

async function readProxies(api: ApiClient, { warn }: Progress): Promise<Map<string | undefined, FleetView["proxy"]>> {
  const [stock, ours] = await Promise.all(
    ["k8s-app=kube-proxy", `app.kubernetes.io/name=${PROXY_NAME}`].map((labelSelector) =>
      listIfAllowed<PodObject>(api, "/api/v1/pods", { labelSelector }),
    ),
  );
  if (ours?.unknown) warn(`the service proxies are not shown: ${ours.unknown}`);
  // While the proxy is being removed, its pods only delete its rules.
  const runsProxy = ({ spec }: PodObject): boolean => spec.containers.every(({ name }) => name !== IDLE_CONTAINER);
  return new Map([
    ...(stock?.value ?? []).map((pod) => [pod.spec.nodeName, "kube-proxy"] as const),
    ...(ours?.value ?? [])
      .filter(runsProxy)
      .map((pod) => [pod.spec.nodeName, isReady(pod) ? "ready" : "not ready"] as const),
  ]);
}

export function fleetNodeOf(metadata: ObjectMeta, now: number): FleetNode {
  const { report = null, error } = readReport(metadata);
  const overdue = report !== null && Date.parse(report.nextBy) < now;
  return {
    name: metadata.name ?? "",
    adopted: report !== null && !overdue && report.kubelet !== "elsewhere",
    overdue,
    report,
    error: error ? `the annotation ${REPORT_ANNOTATION} of Node ${metadata.name} ${error}` : null,
  };
}
