// Restarts the kubelet, and sees that it reaches the API.
import { SECOND } from "../../base/time/clock.js";
import { readUnit } from "../../kernel/systemd/systemctl.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { type Action, waitUntil } from "../procedure.js";
import { type NodeContext, systemctlAction } from "./context.js";

export const KUBELET_UNIT = "kubelet.service";
/** A kubelet renews its Lease as it starts. This leaves time to put the node back before it is NotReady, 40 s after a renewal. */
const LEASE_TIMEOUT_MS = 20 * SECOND;

export function restartKubelet(node: NodeContext): Action[] {
  return [systemctlAction(["restart", KUBELET_UNIT], "repeat"), awaitLease(node)];
}

/** The renewal must come after the kubelet's start, or with `fromNow` after this action's. */
export function awaitLease(node: NodeContext, fromNow: boolean = false): Action {
  const apply = (): Promise<void> => {
    const since = fromNow ? Date.now() : undefined;
    return node.asKubelet((api, name) =>
      waitUntil(() => whyNotRenewed(api, name, since), LEASE_TIMEOUT_MS, node.narrator),
    );
  };
  return { summary: "wait until the kubelet renews its Lease", apply };
}

export async function whyNotRenewed(api: ApiClient, nodeName: string, since?: number): Promise<string | undefined> {
  const { startedAt = Infinity } = await readUnit(KUBELET_UNIT);
  const lease = await getIfExists<{ spec?: { renewTime?: string } }>(
    api,
    `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${nodeName}`,
  );
  // The kubelet wrote that time, so both are from this machine's clock.
  if (Date.parse(lease?.spec?.renewTime ?? "") > (since ?? startedAt)) return undefined;
  return `the kubelet has not renewed Lease kube-node-lease/${nodeName} since ${since ? "the change" : "its start"} (journalctl -u kubelet)`;
}
