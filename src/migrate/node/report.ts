// Puts the balancer's report on the Node at once, so that `adopt cluster` need not wait for it, and takes it off again.
import { isDeepStrictEqual } from "node:util";
import { readReport, REPORT_ANNOTATION, reportPatch } from "../../api/annotations/balancer-report.js";
import type { NodeObject } from "../../api/objects.js";
import { stampReport, summariseStatus } from "../../balancer/report/report.js";
import type { BalancerSettings } from "../../balancer/settings.js";
import { BALANCER_STATUS } from "../../balancer/status.js";
import { statusIfRunning } from "../../daemon/admin-client.js";
import { loadContext } from "../../kubeconfig/load.js";
import type { Action, Step } from "../procedure.js";
import type { NodeContext } from "./context.js";

export function publishReport(node: NodeContext, { adminListen, report, reportInterval }: BalancerSettings): Step {
  return async () => {
    if (!node.hasJoined || !report) return [];
    const status = await statusIfRunning(BALANCER_STATUS, adminListen);
    const content = status && (await summariseStatus(status, (await loadContext([node.kubeletConf])).server));
    const { report: stored } = readReport((await readNode(node)).metadata);
    const isCurrent =
      stored && Date.parse(stored.nextBy) > Date.now() && isDeepStrictEqual(stored, { ...stored, ...content });
    if (content && isCurrent) return [];
    // Only a dry run gets here without a balancer.
    return [patchNode(node, "set", content ? reportPatch(stampReport(content, Date.now(), reportInterval)) : {})];
  };
}

export function removeReport(node: NodeContext): Step {
  return async () =>
    node.hasJoined && (await readNode(node)).metadata.annotations?.[REPORT_ANNOTATION] !== undefined
      ? [patchNode(node, "remove", reportPatch(null))]
      : [];
}

function readNode(node: NodeContext): Promise<NodeObject> {
  return node.asKubelet((api, name) => api.get<NodeObject>(`/api/v1/nodes/${name}`));
}

function patchNode(node: NodeContext, verb: string, patch: object): Action {
  return {
    summary: `${verb} this Node's annotation ${REPORT_ANNOTATION}`,
    apply: () => node.asKubelet((api, name) => api.patch(`/api/v1/nodes/${name}`, patch)),
  };
}
