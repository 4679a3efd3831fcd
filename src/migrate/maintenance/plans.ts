// Plans a node's way out of the control plane and back. How far an earlier run came is in the replica's annotation, and in the age of
// the apiserver's process.
import type { Maintenance } from "../../api/annotations/maintenance.js";
import { messageOf } from "../../base/errors.js";
import { quoteCommand } from "../../base/text.js";
import { KEEPALIVED_UNIT } from "../../deploy/keepalived.js";
import { APISERVER, type ObservedNode } from "../../inspect/node/node.js";
import { MAINTENANCE_LEASE } from "../../replicas/change/maintenance-lease.js";
import { describeSilent, describeUnbalanced } from "../../replicas/fleet/verdicts.js";
import type { ChangePlan } from "../plan.js";
import {
  advanceTo,
  AWAIT_APISERVER,
  awaitFitness,
  endApiserver,
  MOVE_LEADER,
  recordStage,
  sendClientsAway,
} from "./actions.js";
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
    actions.push({ summary: `record that ${own.name} has no clients left`, apply: (ports) => advanceTo(stage, ports) });
  if (command.length > 0) actions.push(runCommand(command, own.name));

  const warnings = [describeSilent(fleet), describeUnbalanced(fleet), describeHolding(observed)].filter(
    (each) => each !== undefined,
  );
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
        const maintenance = await api.readMaintenance();
        if (maintenance && maintenance.stage !== stage)
          throw new Error(`a shutdown or another kubemoor maintain has taken over the maintenance of ${own.name}`);
        if (maintenance) await api.putInService(maintenance.wasDrained);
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

/** The API did not answer in time. systemd would stop the apiserver together with its etcd, which is worse in every case. */
export function planBlindShutdown(node: ObservedNode, why: string): MaintenancePlan {
  const pids = node.programs(APISERVER).map(({ pid }) => pid);
  return {
    warnings: [`this node's replica is not drained, since the control plane cannot be read: ${why}`],
    actions: [...pids.map(sendClientsAway), ...pids.map(endApiserver)],
  };
}

/** A boot waits for as long as it takes. */
export function planBoot(observed: ObservedControlPlane): MaintenancePlan {
  const { node, own, isForgotten } = observed;
  if (own.maintenance?.stage === "shutdown") return planEnd(observed, "shutdown", Infinity);
  if (own.maintenance) return { actions: [], warnings: [`${own.name} stays drained, until kubemoor maintain --end`] };
  if (!isForgotten) return { actions: [] };
  // Clients use such a replica again, and its object would go on saying that it is drained.
  const summary = `record that ${own.name}, which was forgotten, is back`;
  const fitness = awaitFitness(node.settings.kubernetesDir, Infinity);
  return { actions: [fitness, { summary, apply: ({ api }) => api.putInService(false) }] };
}

/** A move ends every outside client's connection, and most commands leave the balancer alone. */
function describeHolding({ node }: ObservedControlPlane): string | undefined {
  const { isHeld, address } = node.balancer.status?.virtualAddress ?? {};
  if (!isHeld) return undefined;
  return `this node goes on serving the virtual address ${address} from the other replicas. A shutdown hands it on; before you cut the network or the power, run systemctl restart ${KEEPALIVED_UNIT}`;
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

function runCommand(command: readonly string[], name: string): MaintenanceAction {
  const apply: MaintenanceAction["apply"] = async (ports) => {
    try {
      await ports.runCommand(command);
    } catch (error) {
      // A command that reboots the node may be ended by that very shutdown.
      if (await ports.host.isShuttingDown()) return;
      // A reboot must not end a maintenance whose command has failed.
      const unrecorded = await advanceTo("held", ports).then(() => undefined, messageOf);
      throw new Error(messageOf(error) + (unrecorded ? `, and that could not be recorded: ${unrecorded}` : ""));
    }
  };
  return stayingDrained({ summary: `run ${quoteCommand(command)}`, apply }, name);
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
