// Installs and starts the balancer under systemd, and takes it away again.
import { existsSync, readdirSync } from "node:fs";
import { rm, rmdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { stateFileIn } from "../../apiservers/discovery/state-file.js";
import { BALANCER_SETTINGS, type BalancerSettings, needsNetAdmin, NODE_CONFIG_PATH } from "../../balancer/settings.js";
import { BALANCER_STATUS } from "../../balancer/status.js";
import type { Endpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { readTextIfExists, removeTemporaries } from "../../base/files.js";
import { SECOND } from "../../base/time/clock.js";
import { VERSION } from "../../base/version.js";
import { fetchStatus, statusIfRunning } from "../../daemon/admin-client.js";
import {
  BALANCER_UNITS,
  balancerService,
  balancerSocket,
  listenLines,
  PREVIOUS_RELEASE_DROP_IN,
  SERVICE_UNIT,
  socketAddresses,
  SOCKET_UNIT,
} from "../../deploy/units.js";
import { hasKernelReason } from "../../kernel/errors.js";
import { deleteTable, existingTables } from "../../kernel/nftables/client.js";
import { type TableName, TABLES } from "../../kernel/nftables/tables.js";
import { readJournal, readUnit, systemctl } from "../../kernel/systemd/systemctl.js";
import { type Action, type Step, waitUntil } from "../procedure.js";
import { OUR_HEADER, type PlannedConfig } from "./config-file.js";
import { hasChangedSinceStart, type NodeContext, planFile, systemctlAction } from "./context.js";

export const SOCKET_PATH = `/etc/systemd/system/${SOCKET_UNIT}`;
export const SERVICE_PATH = `/etc/systemd/system/${SERVICE_UNIT}`;
const LISTEN_DROP_IN = `${SOCKET_PATH}.d/10-kubemoor-listen.conf`;
const PACKAGED_SERVICES = ["/usr/lib", "/lib"].map((dir) => `${dir}/systemd/system/${SERVICE_UNIT}`);

/** The first probes take milliseconds. This allows for a few lost SYNs. */
const READY_TIMEOUT_MS = 15 * SECOND;
/** These many hold the balancer's own error, and systemd's lines about it. */
const JOURNAL_LINES = 6;

/** A balancer that answers and is no unit's is a static pod, or was started by hand. */
export async function runsOutsideSystemd({ inputs, settings }: NodeContext): Promise<boolean> {
  if (!inputs.balancer || !(await readUnit(SERVICE_UNIT)).isStopped) return false;
  // The unit may have stopped since the inputs were read.
  return (await statusIfRunning(BALANCER_STATUS, settings.balancer.adminListen)) !== undefined;
}

/** `start` takes the place of the units' restart, where their port must first be taken from another program. */
export function installBalancer(node: NodeContext, { text, settings }: PlannedConfig, start?: readonly Action[]): Step {
  const listen = socketAddresses(settings);
  const admin = settings.adminListen as Endpoint;
  return async () => {
    if (await runsOutsideSystemd(node)) {
      node.narrator.warn("a balancer already runs here outside systemd, so it gets no config file and no units");
      return [];
    }
    const config = await planFile(NODE_CONFIG_PATH, text);
    const units = await planUnitFiles(settings);
    const [socket, service] = [await readUnit(SOCKET_UNIT), await readUnit(SERVICE_UNIT)];
    const running = node.inputs.balancer;
    const isOutdated =
      config.length + units.length > 0 ||
      running?.version !== VERSION ||
      (await hasChangedSinceStart(NODE_CONFIG_PATH, service)) ||
      (await hasChangedSinceStart(SERVICE_PATH, service));
    // While the socket stays, a restart refuses no connection.
    const restarted =
      !socket.isActive || !listen.every((each) => running?.listen.includes(each))
        ? BALANCER_UNITS
        : isOutdated
          ? [SERVICE_UNIT]
          : [];
    const mustWait = node.hasJoined && (restarted.length > 0 || !running?.ready);
    return [
      ...config,
      ...units,
      ...(units.length > 0 || socket.needsReload || service.needsReload
        ? [systemctlAction(["daemon-reload"], "repeat")]
        : []),
      ...(socket.isEnabled && service.isEnabled ? [] : [systemctlAction(["enable", ...BALANCER_UNITS])]),
      // The links that enable the units would lead to the files that a package has replaced.
      ...(isPackaged() && service.path === SERVICE_PATH
        ? [systemctlAction(["reenable", ...BALANCER_UNITS], "repeat")]
        : []),
      ...(start ?? (restarted.length > 0 ? [restart(restarted)] : [])),
      ...(mustWait ? [{ summary: "wait until the balancer serves", apply: () => untilServing(node, admin) }] : []),
    ];
  };
}

function isPackaged(): boolean {
  return PACKAGED_SERVICES.some((path) => existsSync(path));
}

async function planUnitFiles(settings: BalancerSettings): Promise<Action[]> {
  const listen = socketAddresses(settings);
  const needsDropIn = isPackaged() && !BALANCER_SETTINGS.listen.default.startsWith(`${listen.join()},`);
  return [
    // Units that were made by hand would hide the package's.
    ...(await planFile(SOCKET_PATH, isPackaged() ? undefined : balancerSocket(listen))),
    ...(await planFile(
      SERVICE_PATH,
      isPackaged()
        ? undefined
        : balancerService([`--config=${NODE_CONFIG_PATH}`], { servesClusterIp: needsNetAdmin(settings) }),
    )),
    ...(await planFile(LISTEN_DROP_IN, needsDropIn ? `[Socket]\nListenStream=\n${listenLines(listen)}` : undefined)),
    // The installed release gets another try. If it fails again, the undo brings this file back.
    ...(await planFile(PREVIOUS_RELEASE_DROP_IN, undefined)),
  ];
}

function restart(units: readonly string[]): Action {
  const action = systemctlAction(["restart", ...units], "repeat");
  const explain = async (error: unknown): Promise<never> => {
    const journal = await readJournal(SERVICE_UNIT, JOURNAL_LINES, "cat").catch(messageOf);
    throw new Error(`${messageOf(error)} The balancer's journal ends with:\n${journal.trimEnd().replace(/^/gm, "  ")}`);
  };
  return { ...action, apply: () => action.apply().catch(explain) };
}

async function untilServing({ narrator }: NodeContext, admin: Endpoint): Promise<void> {
  const obstacle = async (): Promise<string | undefined> => {
    const { ready, serviceIp, replicas } = await fetchStatus(BALANCER_STATUS, admin);
    if (!ready) return `no replica is healthy: ${replicas.map(({ name, state }) => `${name} is ${state}`).join(", ")}`;
    return serviceIp && serviceIp.state !== "active" ? `the ClusterIP is not served: ${serviceIp.reason}` : undefined;
  };
  await waitUntil(obstacle, READY_TIMEOUT_MS, narrator);
}

export function removeBalancer(node: NodeContext): Step {
  return async () => {
    if (await runsOutsideSystemd(node)) {
      const manifest = join(node.inputs.kubernetesDir, "manifests/kubemoor-balancer.yaml");
      const command = existsSync(manifest) ? `rm ${manifest}` : "pkill --full '^kubemoor balancer'";
      return [{ where: "this node", command, purpose: "stop the balancer, which runs outside systemd" }];
    }
    const states = await Promise.all(BALANCER_UNITS.map(readUnit));
    const inUse = BALANCER_UNITS.filter((_, index) => !states[index]?.isStopped || states[index]?.isEnabled);
    const files = (
      await Promise.all(
        [LISTEN_DROP_IN, PREVIOUS_RELEASE_DROP_IN, SERVICE_PATH, SOCKET_PATH].map((path) => planFile(path, undefined)),
      )
    ).flat();
    const isOurConfig = (await readTextIfExists(NODE_CONFIG_PATH))?.includes(OUR_HEADER);
    const stateFile = stateFileIn(node.inputs.stateDir);
    return [
      ...(inUse.length > 0
        ? [{ summary: `systemctl disable --now ${inUse.join(" ")}`, apply: () => stopForGood(inUse) }]
        : []),
      ...files,
      ...(files.length > 0 || states.some(({ needsReload }) => needsReload)
        ? [systemctlAction(["daemon-reload"])]
        : []),
      ...(await ownTables()).map((table) => ({ summary: `delete table ${table}`, apply: () => deleteTable(table) })),
      ...(existsSync(stateFile) || isEmptyFolder(dirname(stateFile)) ? [removal(stateFile)] : []),
      // It goes last, since it says where the state file is.
      ...(isOurConfig || isEmptyFolder(dirname(NODE_CONFIG_PATH)) ? [removal(NODE_CONFIG_PATH)] : []),
    ];
  };
}

async function stopForGood(units: readonly string[]): Promise<void> {
  await systemctl("disable", "--now", ...units);
  // A failed unit would stay in systemd's list. A pattern that matches none is no error.
  await systemctl("reset-failed", "kubemoor-balancer.*");
}

/** Without netlink the balancer has made no table, and a dry run without root cannot know. */
function ownTables(): Promise<readonly TableName[]> {
  const none = (error: unknown): [] | Promise<never> =>
    hasKernelReason(error, "unsupported") || hasKernelReason(error, "not-permitted") ? [] : Promise.reject(error);
  return existingTables([TABLES.balancer, TABLES.virtualAddress]).catch(none);
}

/** The folder goes too, unless `node-ip` or the operator has a file there. */
function removal(path: string): Action {
  return {
    summary: `remove ${path}`,
    async apply() {
      await rm(path, { force: true });
      await removeTemporaries(path);
      if (isEmptyFolder(dirname(path))) await rmdir(dirname(path));
    },
  };
}

function isEmptyFolder(path: string): boolean {
  return existsSync(path) && readdirSync(path).length === 0;
}
