// Runs `kubemoor maintain`, and the same routine at a shutdown and a boot: it observes once, plans, and applies.
import { join } from "node:path";
import { type Reading, readingOf } from "../../api/reading.js";
import { distinctEndpoints } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { unlessAborted, withTimeout } from "../../base/signals.js";
import { foregroundClock, SECOND, sleep } from "../../base/time/clock.js";
import type { InspectionSettings } from "../../inspect/inspection.js";
import { observeNode, type ObservedNode, rememberedReplicas } from "../../inspect/node/node.js";
import { THIS_HOST } from "../../inspect/this-host.js";
import type { Session } from "../../kube/session.js";
import { MissingCrdsError } from "../../replicas/change/target.js";
import { LiveReports } from "../../replicas/fleet/live-reports.js";
import { readEndpoints } from "../../replicas/observe/replica-list.js";
import { takeLock } from "../lock.js";
import { carryOut, type Narrator, type PlanOptions, type PlanOutcome } from "../plan.js";
import { LAST_REQUESTS_MS } from "./actions.js";
import { findRunningCommand, requireProgram, runCommand } from "./command.js";
import { ControlPlaneClient } from "./control-plane.js";
import { planBlindShutdown, planBoot, planEnd, planMaintenance, planShutdown } from "./plans.js";
import type { MaintenancePorts, ObservedControlPlane } from "./state.js";

/** Six seconds allow for one replica and one member of etcd that are silent. */
const SHUTDOWN_OBSERVING_MS = 6 * SECOND;
/** Each step of a shutdown but the last takes a moment, unless it hangs. It must then leave time for the others. */
const SHUTDOWN_STEP_MS = 4 * SECOND;

/** Nobody waits for the end of a drain, so a control plane that is starting need not be hurried. */
const BOOT_RETRY_MS = 3 * SECOND;

export interface MaintenanceRequest {
  readonly command: readonly string[];
  readonly end: boolean;
  /** Our own stdout is data, so the command must not write to it. */
  readonly keepsStdout: boolean;
}

interface OpenControlPlane {
  readonly node: ObservedNode;
  readonly session: Session;
  readonly ports: MaintenancePorts;
  observe(): Promise<ObservedControlPlane>;
}

export async function maintain(
  settings: InspectionSettings,
  { command, end, keepsStdout }: MaintenanceRequest,
  options: PlanOptions,
): Promise<PlanOutcome> {
  if (command[0] !== undefined) requireProgram(command[0]);
  if (!THIS_HOST.isRoot)
    throw new Error("this needs root, even for a dry run, since it asks etcd with the apiserver's key");
  const lock = options.dryRun ? undefined : await takeLock("maintain", "kubemoor maintain");
  const outcome = await withControlPlane(
    settings,
    options.narrator,
    keepsStdout,
    async ({ session, ports, observe }) => {
      await session.diagnosing(readEndpoints(session.api));
      // Asking is a write, which a dry run must not make.
      const isAsking = !end && !options.dryRun;
      const fleet = isAsking ? await LiveReports.during(session, options.narrator, (live) => live.askAndWait()) : [];
      const observed = { ...(await observe()), fleet };
      if (!observed.hasCrds) throw new MissingCrdsError();
      if (end) return carryOut(planEnd(observed, observed.own.maintenance?.stage), ports, options);

      const leaving = await carryOut(planMaintenance(observed, command), ports, options);
      if (command.length === 0) return leaving;
      if (await THIS_HOST.isShuttingDown())
        return {
          ...leaving,
          reached: "this node is shutting down, and its maintenance ends once it is healthy after the next boot",
        };
      return carryOut(planEnd({ ...observed, commandPid: undefined }, "command"), ports, options);
    },
  ).finally(() => lock?.close());
  if (outcome) return outcome;
  throw new Error(
    `there is no kube-apiserver.yaml of kubeadm's in ${join(settings.kubernetesDir, "manifests")}; run this on a control-plane node`,
  );
}

/** systemd also runs this when the unit alone is stopped, and then there is nothing to do. */
export async function leaveForShutdown(settings: InspectionSettings, narrator: Narrator): Promise<void> {
  if (!(await THIS_HOST.isShuttingDown())) return;
  const inTime = <T>(ms: number, work: Promise<T>): Promise<T> =>
    withTimeout(ms, (signal) => unlessAborted(work, signal));
  await withControlPlane(settings, narrator, false, async ({ node, ports, observe }) => {
    const { warnings = [], actions } = await inTime(SHUTDOWN_OBSERVING_MS, observe()).then(
      planShutdown,
      (error: unknown) => planBlindShutdown(node, messageOf(error)),
    );
    for (const warning of warnings) narrator.warn(warning);
    for (const action of actions) {
      narrator.action(action);
      await inTime(SHUTDOWN_STEP_MS + (action === actions.at(-1) ? LAST_REQUESTS_MS : 0), action.apply(ports)).catch(
        (error: unknown) => narrator.warn(`that failed, and the shutdown goes on: ${messageOf(error)}`),
      );
    }
  });
}

export async function returnAfterBoot(settings: InspectionSettings, narrator: Narrator): Promise<void> {
  await withControlPlane(settings, narrator, false, async ({ ports, observe }) => {
    // The whole cluster may be starting, and a replica then refuses even an administrator.
    let observed: Reading<ObservedControlPlane>;
    while (!(observed = await readingOf(observe())).value) {
      narrator.waiting(`the API cannot be read yet: ${observed.unknown}`);
      await sleep(foregroundClock, BOOT_RETRY_MS);
    }
    await carryOut(planBoot(observed.value), ports, { dryRun: false, force: false, narrator });
  });
}

/** Resolves to undefined on a node that has no apiserver of kubeadm's. */
async function withControlPlane<T>(
  settings: InspectionSettings,
  { waiting }: Narrator,
  keepsStdout: boolean,
  work: (controlPlane: OpenControlPlane) => Promise<T>,
): Promise<T | undefined> {
  const host = THIS_HOST;
  const node = await observeNode(host, settings);
  if (!node.apiserver) return undefined;
  const known = [...rememberedReplicas(node).map(({ endpoint }) => endpoint), node.apiserver.advertised];
  // The shell's own kubeconfig may be another cluster's.
  const kubeconfig = [join(settings.kubernetesDir, "admin.conf")];
  const session = await settings.openSession({ ...settings.access, kubeconfig, server: distinctEndpoints(known) });
  const api = new ControlPlaneClient(session, host, node.apiserver, nameOf(node));
  const ports = {
    host,
    api,
    waiting,
    clock: foregroundClock,
    runCommand: (command: readonly string[]) => runCommand(command, keepsStdout),
  };
  const observe = async (): Promise<ObservedControlPlane> => ({
    ...(await api.observe(node)),
    fleet: [],
    commandPid: await findRunningCommand(),
  });
  try {
    return await work({ node, session, ports, observe });
  } finally {
    api.close();
    await session.close();
  }
}

/** kubeadm names the user of a kubelet's kubeconfig after its Node, which need not have the host's name. */
function nameOf({ files, kubeletConf, settings }: ObservedNode): string {
  return /\bsystem:node:([a-z\d.-]+)/.exec(files.text(kubeletConf) ?? "")?.[1] ?? settings.proxy.nodeName;
}
