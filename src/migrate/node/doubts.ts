// Finds what should stop `adopt node`, and what the operator should hear before it goes on.
import type { BalancerSettings } from "../../balancer/settings.js";
import type { Endpoint } from "../../base/address.js";
import { countOf } from "../../base/text.js";
import { describeResults, runCheck } from "../../check/check.js";
import { judgeCertificates } from "../../check/cluster/certificates.js";
import { judgeReplicas, replicasCheck } from "../../check/cluster/replicas.js";
import { judgePorts } from "../../check/kernel/ports.js";
import { routeCheck } from "../../check/kernel/route.js";
import type { Inspection } from "../../inspect/inspection.js";
import { type ChangePlan, joinPlans } from "../plan.js";
import type { NodeAction } from "./actions.js";
import { runsOutsideSystemd } from "./desired.js";
import { RESTART_KUBELET } from "./kubeconfigs.js";

/** Before this minor version, a kubelet that starts marks pods as not ready until it has probed them (KEP-4781). */
const KEEPS_READINESS_FROM = 35;

type Doubts = Pick<ChangePlan<never>, "obstacles" | "warnings">;

export function canServeClusterIp({ kernel }: Inspection): boolean {
  return !kernel.isTooOld && kernel.refusal.value === undefined;
}

/** `proxyPort` is that of Kubespray's proxy, which the balancer replaces. */
export function findDoubts(
  inspection: Inspection,
  settings: BalancerSettings,
  listener: Endpoint,
  proxyPort: number | undefined,
): Doubts {
  const { node, kernel } = inspection;
  const obstacles: string[] = [];
  const warnings: string[] = [];
  if (proxyPort !== undefined && listener.port !== proxyPort)
    obstacles.push(`Kubespray's kube-proxy and CNI use port ${proxyPort}, and would be cut off. Leave out --listen.`);
  if (runsOutsideSystemd(node))
    warnings.push("a balancer already runs here outside systemd, so it gets no config file and no units");
  if (!canServeClusterIp(inspection))
    warnings.push(
      `the balancer will not serve the kubernetes ClusterIP: ${kernel.refusal.value ?? `Linux ${kernel.release} is too old`}`,
    );
  const ports = [...settings.listen, settings.adminListen ?? []].flat().map(({ port }) => port);
  const portsToOpen = ports.filter((port) => port !== proxyPort);
  return joinPlans(runChecks(inspection, portsToOpen), { obstacles, warnings });
}

function runChecks(inspection: Inspection, portsToOpen: readonly number[]): Doubts {
  const { node, cluster } = inspection;
  const ports = node.sockets.value ? [judgePorts(node, portsToOpen, [])] : [];
  const replicas = replicasCheck.run(inspection);
  const certificates = cluster ? [judgeCertificates(cluster, "127.0.0.1")] : [];
  // A node that has not joined has nothing to lose, and its cluster may not exist yet.
  if (!node.hasJoined)
    return {
      obstacles: describeResults(ports, "failed"),
      warnings: describeResults([replicas, ...certificates], "failed", "todo"),
    };

  // A replica that has left the endpoints is down for every node, and no reason to leave this one on its load balancer.
  const live = cluster?.listed.value && cluster.members.filter(({ isListed }) => isListed);
  const obstacles = describeResults([...ports, live ? judgeReplicas(live) : replicas, ...certificates], "failed");
  const doubts = describeResults([replicas, runCheck(routeCheck, inspection)], "failed", "todo");
  return { obstacles, warnings: doubts.filter((doubt) => !obstacles.includes(doubt)) };
}

export function warnOfUnreadyPods({ cluster }: Inspection, actions: readonly NodeAction[]): string[] {
  const version = cluster?.nodeObject.value?.status?.nodeInfo?.kubeletVersion ?? "";
  const probed =
    cluster?.pods.value?.filter(({ spec }) => spec.containers.some(({ readinessProbe }) => readinessProbe)) ?? [];
  const isAffected = Number(version.split(".")[1]) < KEEPS_READINESS_FROM && probed.length > 0;
  return isAffected && RESTART_KUBELET.every((action) => actions.includes(action))
    ? [
        `when kubelet ${version} restarts, ${countOf(probed.length, "pod")} with a readiness probe will leave their Services until the next probe passes; kubectl drain avoids that`,
      ]
    : [];
}
