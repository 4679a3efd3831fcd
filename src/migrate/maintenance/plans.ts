// Plans a node's way out of the control plane and back. How far an earlier run came is in the replica's annotation, and in the age of
// the apiserver's process.
import type { Maintenance } from "../../api/annotations/maintenance.js";
import { messageOf } from "../../base/errors.js";
import { APISERVER } from "../../inspect/node/node.js";
import { MAINTENANCE_LEASE } from "../../replicas/change/maintenance-lease.js";
import { describeSilent, describeUnbalanced } from "../../replicas/fleet/verdicts.js";
import type { ChangePlan } from "../plan.js";
import { AWAIT_APISERVER, awaitFitness, endApiserver, MOVE_LEADER, recordStage, sendClientsAway } from "./actions.js";
import { findRefusals } from "./refusals.js";
import type { MaintenanceAction, MaintenancePorts, ObservedControlPlane } from "./state.js";

const LEASE = `Lease ${MAINTENANCE_LEASE.namespace}/${MAINTENANCE_LEASE.name}`;

type MaintenancePlan = ChangePlan<MaintenancePorts>;

/** With no `command`, the node stays in maintenance. */
export function planMaintenance(observed: ObservedControlPlane, command: readonly string[]): MaintenancePlan {
  const { node, own, leaseHolder, fleet } = observed;
  const resumed = own.maintenance?.stage === "shutdown" ? undefined : own.maintenance;
  const record = resumed ?? newMaintenance(observed, "leaving");
  const stage = command.length > 0 ? "command" : "held";
  // An apiserver that is broken has no clients, and may need the command before it can be ready.
  const isLeaving = resumed ? resumed.stage === "leaving" : own.whyNotServing === undefined;
  const old = node.programs(APISERVER).filter(({ startedAt }) => startedAt < Date.parse(record.since));

  const actions: MaintenanceAction[] = [];
  if (leaseHolder === undefined) actions.push({ summary: `take ${LEASE}`, apply: ({ api }) => api.takeLease() });
  if (!resumed) actions.push(recordStage(`drain ${own.name}`, { ...record, stage: isLeaving ? "leaving" : stage }));
  if (isLeaving) actions.push(...old.flatMap(({ pid }) => [sendClientsAway(pid), endApiserver(pid)]), AWAIT_APISERVER);
  if (mayLead(observed, isLeaving)) actions.push(MOVE_LEADER);
  if (isLeaving || (resumed && resumed.stage !== stage))
    actions.push(recordStage(`record that ${own.name} has no clients left`, { ...record, stage }));
  if (command.length > 0) actions.push(runCommand(command, record));

  const warnings = [describeSilent(fleet), describeUnbalanced(fleet)].filter((each) => each !== undefined);
  const notes = command.length > 0 ? [] : ["When the work is done, run kubemoor maintain --end."];
  return { obstacles: [...whyBusy(observed), ...findRefusals(observed)], warnings, actions, notes };
}

/** `stage` is the one that the maintenance is in by the time that this plan is carried out. */
export function planEnd(
  observed: ObservedControlPlane,
  stage: Maintenance["stage"] | undefined,
  timeoutMs?: number,
): MaintenancePlan {
  const { node, own, leaseHolder } = observed;
  const wasDrained = own.maintenance?.wasDrained ?? own.isDrained;
  const actions: MaintenanceAction[] = [];
  if (stage)
    actions.push(stayingDrained(awaitFitness(node.settings.kubernetesDir, timeoutMs), own.name), {
      summary: wasDrained ? `end the maintenance of ${own.name}` : `undrain ${own.name}`,
      async apply({ api }) {
        if (!(await api.undrain(stage)))
          throw new Error(`something else has taken over the maintenance of ${own.name}`);
      },
    });
  // With a command, the Lease is taken after the observation.
  if (leaseHolder === own.name || (stage === "command" && leaseHolder === undefined))
    actions.push({ summary: `release ${LEASE}`, apply: ({ api }) => api.releaseLease() });
  const notes =
    stage && wasDrained
      ? [`${own.name} stays drained, as it was before. To end that, run kubemoor undrain ${own.name}.`]
      : [];
  return { obstacles: whyBusy(observed), actions, notes };
}

/** A shutdown cannot be refused. It takes no Lease either, since its drain is enough to make `maintain` wait on the other nodes. */
export function planShutdown(observed: ObservedControlPlane): MaintenancePlan {
  const { node, own, others, hasCrds } = observed;
  if (others.every(({ whyNotServing }) => whyNotServing))
    return { actions: [], warnings: ["no other replica serves, so this node's clients have nowhere to go"] };
  const isHeld = own.maintenance?.stage === "held";
  const record = { ...(own.maintenance ?? newMaintenance(observed, "shutdown")), stage: "shutdown" } as const;
  // Maintenance has moved the clients already.
  const isEmpty = isHeld || own.maintenance?.stage === "command";
  const pids = isEmpty ? [] : node.programs(APISERVER).map(({ pid }) => pid);
  return {
    warnings: hasCrds ? [] : [`${own.name} is not drained, since kubemoor's CRDs are not installed`],
    actions: [
      ...(hasCrds && !isHeld ? [recordStage(`drain ${own.name} until it is ready after the next boot`, record)] : []),
      ...pids.map(sendClientsAway),
      ...(mayLead(observed, false) ? [MOVE_LEADER] : []),
      ...pids.map(endApiserver),
    ],
  };
}

function newMaintenance({ node, own }: ObservedControlPlane, stage: Maintenance["stage"]): Maintenance {
  const wasDrained = own.maintenance?.wasDrained ?? own.isDrained;
  return { node: own.name, since: new Date(node.observedAt).toISOString(), stage, wasDrained };
}

/** With `isLater`, time will have passed, in which there may have been an election. */
function mayLead({ etcd }: ObservedControlPlane, isLater: boolean): boolean {
  return etcd.value?.some(({ isOnThisNode, isLeader }) => isOnThisNode && (isLeader || isLater)) ?? false;
}

function whyBusy({ commandPid }: ObservedControlPlane): string[] {
  return commandPid === undefined
    ? []
    : [`the command of an earlier kubemoor maintain still runs, as process ${commandPid}. Wait for it to end.`];
}

function runCommand(command: readonly string[], record: Maintenance): MaintenanceAction {
  const apply: MaintenanceAction["apply"] = async ({ api, host, runCommand }) => {
    try {
      await runCommand(command);
    } catch (error) {
      // A command that reboots the node may be ended by that very shutdown.
      if (await host.isShuttingDown()) return;
      // A reboot must not end a maintenance whose command has failed.
      const unrecorded = await api.record({ ...record, stage: "held" }).then(() => undefined, messageOf);
      throw new Error(
        unrecorded ? `${messageOf(error)}, and that could not be recorded: ${unrecorded}` : messageOf(error),
      );
    }
  };
  return stayingDrained({ summary: `run ${command.join(" ")}`, apply }, record.node);
}

function stayingDrained({ summary, apply }: MaintenanceAction, name: string): MaintenanceAction {
  return {
    summary,
    apply: (ports) =>
      apply(ports).catch((error: unknown) => {
        throw new Error(
          `${messageOf(error)}\n${name} stays drained and in maintenance. Repair it, and run kubemoor maintain with a command again, or with --end. To skip the checks, run kubemoor undrain ${name}.`,
        );
      }),
  };
}
