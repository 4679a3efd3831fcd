// The one planner for a node: it gives the actions that lead from what was observed to what is desired. It does no I/O.
import { dirname } from "node:path";
import { stateFileIn } from "../../apiservers/discovery/state-file.js";
import { BALANCER_STATUS } from "../../balancer/status.js";
import { messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { KEEPALIVED_UNIT } from "../../deploy/keepalived.js";
import { BALANCER_UNITS, SERVICE_UNIT, SHUTDOWN_UNIT, SOCKET_UNIT, UNITS_DIR } from "../../deploy/units.js";
import type { ObservedNode } from "../../inspect/node/node.js";
import { type TableName, TABLES } from "../../kernel/nftables/tables.js";
import { waitUntil } from "../plan.js";
import { type NodeAction, type NodePorts, putFile, systemctl } from "./actions.js";
import { type DesiredBalancer, type DesiredNode, HELD_FILES, HELD_TABLES, SERVICE_PATH } from "./desired.js";
import { planKubeconfigs } from "./kubeconfigs.js";
import { planHandBack, planTakeOver } from "./kubespray.js";

/** The first probes take milliseconds. This allows for a few lost SYNs. */
const READY_TIMEOUT_MS = 15 * SECOND;
/** keepalived does not tell systemd that it is ready, and exits within a moment if it refuses its file. */
const KEEPALIVED_SETTLED_MS = SECOND;
/** Four seconds allow for one start that fails, and systemd's next. */
const KEEPALIVED_TIMEOUT_MS = 4 * SECOND;

/** The critical actions give the node its way to the API. The others take away, or add, what it does not depend on. */
export function planDifference(
  node: ObservedNode,
  desired: DesiredNode,
  leaseRenewedAt: number | undefined,
): { critical: NodeAction[]; actions: NodeAction[] } {
  const willRun = desired.running.includes(SERVICE_UNIT);
  const clients = [...planHandBack(node, desired), ...planKubeconfigs(node, desired, leaseRenewedAt)];
  const helpers = [
    ...planHelper(node, desired, KEEPALIVED_UNIT, [awaitKeepalived()]),
    ...planHelper(node, desired, SHUTDOWN_UNIT, []),
  ];
  return willRun
    ? {
        critical: [...planStart(node, desired), ...clients],
        actions: [...helpers, ...planTables(node, desired, [])],
      }
    : { critical: clients, actions: [...helpers, ...planStop(node, desired)] };
}

function planStart(node: ObservedNode, desired: DesiredNode): NodeAction[] {
  const { balancer } = desired;
  const { status } = node.balancer;
  const files = planFiles(node, desired, BALANCER_UNITS);
  const lacksPort =
    !node.unit(SOCKET_UNIT).isActive || !balancer?.listen.every((each) => status?.listen.includes(each));
  const isOutdated = files.length > 0 || status?.version !== balancer?.version || isStale(node, SERVICE_UNIT);
  // While the socket stays, a restart refuses no connection.
  const restarted = lacksPort ? BALANCER_UNITS : isOutdated ? [SERVICE_UNIT] : [];
  const start = [
    ...(restarted.length > 0 ? [restartBalancer(restarted)] : []),
    ...(balancer?.mustServe && (restarted.length > 0 || !status?.ready) ? [awaitServing(balancer)] : []),
  ];
  // The links that enable the units would lead to a file that has come or gone.
  const hasUnitMoved =
    (node.unit(SERVICE_UNIT).path === SERVICE_PATH) !== (desired.files.get(SERVICE_PATH) !== undefined);
  const isEnabled = node.unit(SERVICE_UNIT).isEnabled && desired.enabled.includes(SERVICE_UNIT);
  return [
    ...files,
    ...planReload(node, desired, BALANCER_UNITS),
    ...(hasUnitMoved && isEnabled ? [systemctl("reenable", ...BALANCER_UNITS)] : []),
    ...planEnabling(node, desired, BALANCER_UNITS),
    ...planTakeOver(node, desired, start),
  ];
}

function planStop(node: ObservedNode, desired: DesiredNode): NodeAction[] {
  // A balancer that runs until it is stopped may yet write its state and its tables.
  const mayWrite = !node.unit(SERVICE_UNIT).isStopped;
  const isLeft = (path: string): boolean => node.files.has(path) || node.files.isEmptyFolder(dirname(path));
  const stateFile = stateFileIn(node.settings.balancer.stateDir);
  const discard = (path: string): NodeAction => putFile(path, undefined, undefined);
  const { localProxy } = desired;
  return [
    ...planStopping(node, desired, BALANCER_UNITS),
    ...planTables(node, desired, mayWrite ? [TABLES.balancer] : []),
    ...(desired.forgetsState && (mayWrite || isLeft(stateFile)) ? [discard(stateFile)] : []),
    ...planFiles(node, desired, BALANCER_UNITS, isLeft).toReversed(),
    ...planReload(node, desired, BALANCER_UNITS),
    // The kept manifest goes last, since it tells a later run what this node is.
    ...(localProxy && !localProxy.isKept && node.files.has(localProxy.kept) ? [discard(localProxy.kept)] : []),
  ];
}

/** A helper is a unit on which the node's own way to the API does not depend. */
function planHelper(
  node: ObservedNode,
  desired: DesiredNode,
  unit: string,
  afterStart: readonly NodeAction[],
): NodeAction[] {
  const units = [unit];
  const files = planFiles(node, desired, units);
  const reload = planReload(node, desired, units);
  if (!desired.running.includes(unit)) return [...planStopping(node, desired, units), ...files, ...reload];
  const mustStart = files.length > 0 || !node.unit(unit).isActive || isStale(node, unit);
  return [
    ...files,
    ...reload,
    ...planEnabling(node, desired, units),
    ...(mustStart ? [systemctl("restart", ...units), ...afterStart] : []),
  ];
}

/** `isLeft` says that something remains of a file that is not wanted. */
function planFiles(
  { files }: ObservedNode,
  desired: DesiredNode,
  units: readonly string[],
  isLeft: (path: string) => boolean = () => false,
): NodeAction[] {
  return HELD_FILES.filter(({ readBy }) => units.includes(readBy)).flatMap(({ path }) => {
    const [before, text] = [files.text(path), desired.files.get(path)];
    return before !== text || (text === undefined && isLeft(path)) ? [putFile(path, before, text)] : [];
  });
}

function planReload(node: ObservedNode, desired: DesiredNode, units: readonly string[]): NodeAction[] {
  const isChanging = HELD_FILES.some(
    ({ path, readBy }) =>
      units.includes(readBy) && path.startsWith(UNITS_DIR) && node.files.text(path) !== desired.files.get(path),
  );
  return isChanging || units.some((unit) => node.unit(unit).needsReload) ? [systemctl("daemon-reload")] : [];
}

function planEnabling(node: ObservedNode, { enabled }: DesiredNode, units: readonly string[]): NodeAction[] {
  const toEnable = units.filter((unit) => enabled.includes(unit) && !node.unit(unit).isEnabled);
  const toDisable = units.filter((unit) => !enabled.includes(unit) && node.unit(unit).isEnabled);
  return [
    ...(toEnable.length > 0 ? [systemctl("enable", ...toEnable)] : []),
    ...(toDisable.length > 0 ? [systemctl("disable", ...toDisable)] : []),
  ];
}

function planStopping(node: ObservedNode, desired: DesiredNode, units: readonly string[]): NodeAction[] {
  // While its socket listens, a service may start at any moment.
  const isAnyUp = units.some((unit) => !node.unit(unit).isStopped);
  const toStop = units.filter((unit) => isAnyUp && !desired.running.includes(unit) && node.unit(unit).path);
  const hasFailed = units.some((unit) => node.unit(unit).hasFailed && !desired.enabled.includes(unit));
  return [
    ...planEnabling(node, desired, units),
    ...(toStop.length > 0 ? [systemctl("stop", ...toStop)] : []),
    // A failed unit would stay in systemd's list. A pattern that matches none is no error.
    ...(hasFailed ? [systemctl("reset-failed", "kubemoor-*")] : []),
  ];
}

/** Without netlink the balancer has made no table, and a dry run without root cannot know. */
function planTables({ tables }: ObservedNode, desired: DesiredNode, mayAppear: readonly TableName[]): NodeAction[] {
  const present = tables.value ? [...tables.value, ...mayAppear] : [];
  return HELD_TABLES.filter((table) => present.includes(table) && !desired.tables.includes(table)).map((table) => ({
    summary: `delete table ${table}`,
    apply: ({ host }) => host.deleteTable(table),
  }));
}

/** Says whether a unit's files have changed since it started, which finds the restart that a killed run did not get to. */
function isStale(node: ObservedNode, unit: string): boolean {
  const { startedAt } = node.unit(unit);
  return HELD_FILES.some(({ path, readBy }) => readBy === unit && node.files.hasChangedSince(path, startedAt));
}

function restartBalancer(units: readonly string[]): NodeAction {
  return withJournal(systemctl("restart", ...units), SERVICE_UNIT, "The balancer");
}

function awaitKeepalived(): NodeAction {
  const apply = (ports: NodePorts): Promise<void> => {
    const look = async (): Promise<string | undefined> => {
      const { startedAt = Infinity } = await ports.host.unit(KEEPALIVED_UNIT);
      return ports.clock.wallTime() - startedAt >= KEEPALIVED_SETTLED_MS ? undefined : "keepalived does not stay up.";
    };
    return waitUntil(look, KEEPALIVED_TIMEOUT_MS, ports);
  };
  return withJournal({ summary: "see that keepalived stays up", apply }, KEEPALIVED_UNIT, "keepalived");
}

function withJournal({ summary, apply }: NodeAction, unit: string, owner: string): NodeAction {
  return {
    summary,
    apply: (ports) =>
      apply(ports).catch(async (error: unknown) => {
        const journal = (await ports.host.endOfJournal(unit).catch(messageOf)).trimEnd();
        throw new Error(`${messageOf(error)} ${owner}'s journal ends with:\n${journal.replace(/^/gm, "  ")}`);
      }),
  };
}

function awaitServing({ admin }: DesiredBalancer): NodeAction {
  return {
    summary: "wait until the balancer serves",
    apply(ports) {
      const look = async (): Promise<string | undefined> => {
        const balancer = await ports.host.daemon(BALANCER_STATUS, admin);
        if (balancer.state !== "running") return balancer.reason;
        const { ready, serviceIp, replicas } = balancer.status;
        if (!ready)
          return `no replica is healthy: ${replicas.map(({ name, state }) => `${name} is ${state}`).join(", ")}`;
        return serviceIp && serviceIp.state !== "active"
          ? `the ClusterIP is not served: ${serviceIp.reason}`
          : undefined;
      };
      return waitUntil(look, READY_TIMEOUT_MS, ports);
    },
  };
}
