// Puts the balancer's report on the Node at once, so that `adopt cluster` need not wait for it, and takes it off again.
import { isDeepStrictEqual } from "node:util";
import { readReport, REPORT_ANNOTATION, reportPatch } from "../../api/annotations/balancer-report.js";
import { isOnSchedule, stampReport, summariseStatus } from "../../balancer/report/report.js";
import type { BalancerSettings } from "../../balancer/settings.js";
import { BALANCER_STATUS } from "../../balancer/status.js";
import type { Inspection } from "../../inspect/inspection.js";
import type { NodeKubeconfig } from "../../inspect/node/kubeconfigs.js";
import type { NodeAction } from "./actions.js";

/** `kubelet` says where its kubeconfig will point. With `isChanging`, whatever the Node has is about to be out of date. */
export function planReport(
  { node, cluster }: Inspection,
  { adminListen, report, reportInterval }: BalancerSettings,
  kubelet: Pick<NodeKubeconfig, "server" | "ips"> | undefined,
  isChanging: boolean,
): NodeAction[] {
  if (!kubelet || !report) return [];
  const { status } = node.balancer;
  const { report: stored } = readReport(cluster?.nodeObject.value?.metadata ?? {});
  const content = status && summariseStatus(status, kubelet.server, kubelet.ips);
  const isCurrent =
    stored && isOnSchedule(stored, node.observedAt) && isDeepStrictEqual(stored, { ...stored, ...content });
  if (content && isCurrent && !isChanging) return [];
  return [
    {
      summary: `set this Node's annotation ${REPORT_ANNOTATION}`,
      async apply({ host, api, clock }) {
        const balancer = await host.daemon(BALANCER_STATUS, adminListen);
        if (balancer.state !== "running") throw new Error(balancer.reason);
        const latest = summariseStatus(balancer.status, kubelet.server, kubelet.ips);
        await api.patchNode(reportPatch(stampReport(latest, clock.wallTime(), reportInterval)));
      },
    },
  ];
}

export function planReportRemoval({ cluster }: Inspection): NodeAction[] {
  if (cluster?.nodeObject.value?.metadata.annotations?.[REPORT_ANNOTATION] === undefined) return [];
  return [
    {
      summary: `remove this Node's annotation ${REPORT_ANNOTATION}`,
      apply: ({ api }) => api.patchNode(reportPatch(null, [])),
    },
  ];
}
