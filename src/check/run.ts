// Runs `kubemoor check`: it observes the node and its cluster once, and then runs every check on that.
import { EtcdClient } from "../inspect/cluster/etcd.js";
import { type InspectionSettings, Inspector } from "../inspect/inspection.js";
import { observeNeighbours } from "../inspect/node/neighbours.js";
import { rememberedReplicas } from "../inspect/node/node.js";
import { THIS_HOST } from "../inspect/this-host.js";
import { ALL_CHECKS } from "./all-checks.js";
import { type CheckResult, runCheck } from "./check.js";

export interface CheckReport {
  /** No check has failed. */
  readonly ok: boolean;
  readonly checks: readonly ({ readonly id: string } & CheckResult)[];
}

export async function checkNode(settings: InspectionSettings): Promise<CheckReport> {
  const inspector = new Inspector(THIS_HOST, settings);
  const [inspection, neighbours] = await Promise.all([
    inspector.inspect().finally(() => inspector.close()),
    observeNeighbours(THIS_HOST),
  ]);
  const { node } = inspection;
  const otherHosts = rememberedReplicas(node).map(({ endpoint }) => endpoint.host);
  const etcd =
    node.apiserver && THIS_HOST.isRoot ? await new EtcdClient(node.apiserver.etcd).allMembers(otherHosts) : undefined;
  const inputs = { ...inspection, neighbours, etcd };
  const checks = ALL_CHECKS.filter((check) => check.appliesTo?.(inputs) ?? true).map((check) => ({
    id: check.id,
    ...runCheck(check, inputs),
  }));
  return { ok: checks.every(({ state }) => state !== "failed"), checks };
}
