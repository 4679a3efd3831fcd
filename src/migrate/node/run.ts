// Runs `kubemoor adopt node` and `kubemoor revert node`: it observes once, plans, and applies.
import type { Endpoint } from "../../base/address.js";
import { foregroundClock } from "../../base/time/clock.js";
import { KUBELET_UNIT } from "../../deploy/units.js";
import { readLeaseRenewal } from "../../inspect/cluster/own-objects.js";
import { VIRTUAL_ADDRESS_RECORD } from "../../inspect/cluster/virtual-address.js";
import type { Host } from "../../inspect/host.js";
import { type Inspection, type InspectionSettings, Inspector } from "../../inspect/inspection.js";
import { observeNode, type ObservedNode } from "../../inspect/node/node.js";
import { THIS_HOST } from "../../inspect/this-host.js";
import type { ApiClient } from "../../kube/api-client.js";
import { nodeOfCredentials } from "../../kube/own-objects.js";
import { DirectClient } from "../../replicas/observe/direct-client.js";
import { testOldServer, testThroughBalancer } from "../../workstation/node-balancer/test-request.js";
import { patchConfigMap } from "../cluster/actions.js";
import { takeLock } from "../lock.js";
import { carryOut, type ChangePlan, type PlanOptions, type PlanOutcome } from "../plan.js";
import type { NodeApi, NodePorts } from "./actions.js";
import { type AdoptionFlags, planAdoption, planReturn, planReversion } from "./plans.js";

export function adoptNode(
  settings: InspectionSettings,
  flags: AdoptionFlags,
  options: PlanOptions,
): Promise<PlanOutcome> {
  return changeNode(settings, options, (inspection) => planAdoption(inspection, flags));
}

export function revertNode(
  settings: InspectionSettings,
  server: Endpoint | undefined,
  options: PlanOptions,
): Promise<PlanOutcome> {
  return changeNode(settings, options, (inspection) => planReversion(inspection, server));
}

async function changeNode(
  settings: InspectionSettings,
  options: PlanOptions,
  plan: (inspection: Inspection) => ChangePlan<NodePorts>,
): Promise<PlanOutcome> {
  const host = THIS_HOST;
  const inspector = new Inspector(host, settings);
  const lock = options.dryRun ? undefined : await takeLock("adopt-node", "adopt node or revert node");
  try {
    const inspection = await inspector.inspect();
    if (!options.dryRun) requireControl(host, inspection.node);
    const ports = {
      host,
      api: apiOf(inspector, inspection),
      clock: foregroundClock,
      waiting: options.narrator.waiting,
    };
    return await carryOut(plan(inspection), ports, options, async () =>
      planReturn(inspection, await observeNode(host, settings)),
    );
  } finally {
    lock?.close();
    await inspector.close();
  }
}

function requireControl({ isRoot, hasSystemd }: Host, node: ObservedNode): void {
  if (!isRoot) throw new Error("this needs root; --dry-run shows the plan without it");
  if (!hasSystemd) throw new Error("this needs systemd; without it, see the static pod in docs/install.md");
  if (node.hasJoined && !node.unit(KUBELET_UNIT).path)
    throw new Error(`there is no ${KUBELET_UNIT} to restart; move this node by hand, as docs/install.md shows`);
}

function apiOf(inspector: Inspector, { cluster }: Inspection): NodeApi {
  const kubelet = async (): Promise<{ api: ApiClient; name: string }> => {
    const { api } = await inspector.openSession();
    return { api, name: cluster?.nodeName ?? (await nodeOfCredentials(api)) ?? inspector.settings.proxy.nodeName };
  };
  return {
    test: (context, isThroughBalancer, onlyTls) =>
      (isThroughBalancer ? testThroughBalancer : testOldServer)(context, onlyTls),
    leaseRenewedAt: () => kubelet().then(({ api, name }) => readLeaseRenewal(api, name)),
    patchNode: (patch) => kubelet().then(({ api, name }) => api.patch(`/api/v1/nodes/${name}`, patch)),
    patchVirtualAddress: (data) =>
      inspector.asAdministrator((api) => patchConfigMap(api, VIRTUAL_ADDRESS_RECORD, data)),
    async servedNames(apiserver) {
      const client = new DirectClient(await inspector.openSession(), apiserver);
      return (await client.certificate().finally(() => client.close())).names;
    },
  };
}
