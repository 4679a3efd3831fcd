// Says what an adopted node holds, and who owns each file. From that come the three states that a node is ever brought to:
// adopted, reverted, and after a failure, as it was found.
import { stateFileIn } from "../../apiservers/discovery/state-file.js";
import { BALANCER_SETTINGS, needsNetAdmin, NODE_CONFIG_PATH } from "../../balancer/settings.js";
import type { Endpoint } from "../../base/address.js";
import { VERSION } from "../../base/version.js";
import * as kinds from "../../config/kinds.js";
import { KEEPALIVED_CONFIG_PATH, KEEPALIVED_UNIT, keepalivedService } from "../../deploy/keepalived.js";
import {
  BALANCER_UNITS,
  balancerService,
  balancerSocket,
  listenLines,
  SERVICE_UNIT,
  SHUTDOWN_UNIT,
  shutdownService,
  socketAddresses,
  SOCKET_UNIT,
  stateLines,
  UNITS_DIR,
} from "../../deploy/units.js";
import type { ObservedNode } from "../../inspect/node/node.js";
import { type TableName, TABLES } from "../../kernel/nftables/tables.js";
import { operatorsPartOfConfig, type PlannedConfig } from "./config-file.js";
import type { KubeconfigChange } from "./kubeconfigs.js";
import type { LocalProxy } from "./kubespray.js";
import { isOurKeepalivedConfig } from "./virtual-address.js";

export const SOCKET_PATH = `${UNITS_DIR}/${SOCKET_UNIT}`;
export const SERVICE_PATH = `${UNITS_DIR}/${SERVICE_UNIT}`;
const UNITS = [...BALANCER_UNITS, KEEPALIVED_UNIT, SHUTDOWN_UNIT];
export const HELD_TABLES = [TABLES.balancer, TABLES.virtualAddress] as const;

export interface NodeAdoption {
  readonly config: PlannedConfig;
  /** A node that is to hold no virtual address has none. */
  readonly keepalivedConfig: string | undefined;
}

export interface HeldFile {
  readonly path: string;
  /** The unit that must restart when the file changes. */
  readonly readBy: string;
  /** Gives the text on an adopted node, or undefined if that has nothing of ours here. */
  wanted(adoption: NodeAdoption, node: ObservedNode): string | undefined;
  /** Gives what is left once ours is gone. Without this, the whole file is ours, by its name. */
  operatorsPart?(text: string, node: ObservedNode): string | undefined;
}

/** The files are written in this order, and removed in the reverse, since the config file says what the others are for. */
export const HELD_FILES: readonly HeldFile[] = [
  {
    path: NODE_CONFIG_PATH,
    readBy: SERVICE_UNIT,
    wanted: ({ config }) => config.text,
    operatorsPart: operatorsPartOfConfig,
  },
  // Units in /etc would hide a package's.
  {
    path: SOCKET_PATH,
    readBy: SOCKET_UNIT,
    wanted: ({ config }, { isPackaged }) => (isPackaged ? undefined : balancerSocket(socketAddresses(config.settings))),
  },
  {
    path: SERVICE_PATH,
    readBy: SERVICE_UNIT,
    wanted: ({ config: { settings } }, { isPackaged }) =>
      isPackaged
        ? undefined
        : balancerService([`--config=${NODE_CONFIG_PATH}`], {
            servesClusterIp: needsNetAdmin(settings),
            stateDir: asWordOfUnit(settings.stateDir),
          }),
  },
  {
    path: `${SOCKET_PATH}.d/10-kubemoor-listen.conf`,
    readBy: SOCKET_UNIT,
    wanted({ config }, { isPackaged }) {
      const listen = socketAddresses(config.settings);
      const isUsual = BALANCER_SETTINGS.listen.default.startsWith(`${listen.join()},`);
      return isPackaged && !isUsual ? `[Socket]\nListenStream=\n${listenLines(listen)}` : undefined;
    },
  },
  {
    path: `${SERVICE_PATH}.d/10-kubemoor-state.conf`,
    readBy: SERVICE_UNIT,
    wanted: ({ config: { settings } }, { isPackaged }) =>
      isPackaged && settings.stateDir !== BALANCER_SETTINGS.stateDir.default
        ? `[Service]\n${stateLines(asWordOfUnit(settings.stateDir))}\n`
        : undefined,
  },
  // A package's unit has the capability, so that an upgrade never takes it from a balancer that needs it.
  {
    path: `${SERVICE_PATH}.d/10-kubemoor-capabilities.conf`,
    readBy: SERVICE_UNIT,
    wanted: ({ config }, { isPackaged }) =>
      isPackaged && !needsNetAdmin(config.settings) ? "[Service]\nCapabilityBoundingSet=\n" : undefined,
  },
  {
    path: KEEPALIVED_CONFIG_PATH,
    readBy: KEEPALIVED_UNIT,
    wanted: ({ keepalivedConfig }) => keepalivedConfig,
    operatorsPart: (text, node) => (isOurKeepalivedConfig(text, node) ? undefined : text),
  },
  {
    path: `${UNITS_DIR}/${KEEPALIVED_UNIT}`,
    readBy: KEEPALIVED_UNIT,
    wanted: ({ keepalivedConfig }) => keepalivedConfig && keepalivedService(),
  },
  {
    path: `${UNITS_DIR}/${SHUTDOWN_UNIT}`,
    readBy: SHUTDOWN_UNIT,
    wanted: (_, node) =>
      mayHaveApiserver(node)
        ? shutdownService(asWordOfUnit(node.settings.kubernetesDir), [SERVICE_UNIT, KEEPALIVED_UNIT])
        : undefined,
  },
];

export interface DesiredNode {
  /** The keys are those of `HELD_FILES`, and undefined stands for no file. */
  readonly files: ReadonlyMap<string, string | undefined>;
  readonly enabled: readonly string[];
  readonly running: readonly string[];
  readonly balancer?: DesiredBalancer | undefined;
  /** Those of `HELD_TABLES` that are not named here are deleted. */
  readonly tables: readonly TableName[];
  /** The balancer's state file is deleted once it has stopped. */
  readonly forgetsState: boolean;
  readonly kubeconfigs: readonly KubeconfigChange[];
  /** Only a node where Kubespray runs a proxy of its own has one. */
  readonly localProxy?: DesiredProxy | undefined;
}

export interface DesiredProxy extends LocalProxy {
  readonly isReplaced: boolean;
  /** The manifest's copy stays. */
  readonly isKept: boolean;
  /** Its pod may have been crashing for want of the port. */
  readonly mayHaveCrashed?: boolean;
}

export interface DesiredBalancer {
  readonly version: string;
  readonly listen: readonly string[];
  readonly admin: Endpoint | undefined;
  /** A node that has yet to join may have no cluster to serve from. */
  readonly mustServe: boolean;
}

type ApiUsers = Pick<DesiredNode, "kubeconfigs" | "localProxy">;

export function adoptedNode(node: ObservedNode, adoption: NodeAdoption, clients: ApiUsers): DesiredNode {
  const { settings } = adoption.config;
  const units = [...BALANCER_UNITS];
  if (adoption.keepalivedConfig) units.push(KEEPALIVED_UNIT);
  if (mayHaveApiserver(node)) units.push(SHUTDOWN_UNIT);
  return {
    ...clients,
    files: new Map(HELD_FILES.map((file) => [file.path, file.wanted(adoption, node) ?? operatorsPart(file, node)])),
    enabled: units,
    running: units,
    balancer: {
      version: VERSION,
      listen: socketAddresses(settings),
      admin: settings.adminListen,
      mustServe: node.hasJoined,
    },
    tables: HELD_TABLES.filter((table) => (table === TABLES.balancer ? settings.serviceIp : settings.virtualAddress)),
    forgetsState: false,
  };
}

export function revertedNode(node: ObservedNode, clients: ApiUsers): DesiredNode {
  return {
    ...clients,
    files: new Map(HELD_FILES.map((file) => [file.path, operatorsPart(file, node)])),
    enabled: [],
    running: [],
    tables: [],
    forgetsState: true,
  };
}

export function nodeAsFound(node: ObservedNode, clients: ApiUsers): DesiredNode {
  const { status } = node.balancer;
  const isRunning = node.unit(SERVICE_UNIT).isActive || status !== undefined;
  return {
    ...clients,
    files: new Map(HELD_FILES.map(({ path }) => [path, node.files.text(path)])),
    enabled: UNITS.filter((unit) => node.unit(unit).isEnabled),
    running: UNITS.filter((unit) => node.unit(unit).isActive),
    balancer: status && { ...status, admin: node.settings.balancer.adminListen, mustServe: status.ready },
    tables: isRunning ? HELD_TABLES : (node.tables.value ?? []),
    forgetsState: !isRunning && !node.files.has(stateFileIn(node.settings.balancer.stateDir)),
  };
}

/** A balancer that answers and is no unit's is a static pod, or was started by hand. */
export function runsOutsideSystemd(node: ObservedNode): boolean {
  return node.balancer.state === "running" && node.unit(SERVICE_UNIT).isStopped;
}

/** A node that has yet to join may do so as a control-plane node. The unit does nothing on a worker. */
function mayHaveApiserver({ apiserver, hasJoined }: ObservedNode): boolean {
  return apiserver !== undefined || !hasJoined;
}

function operatorsPart({ path, operatorsPart }: HeldFile, node: ObservedNode): string | undefined {
  const text = node.files.text(path);
  return text === undefined ? undefined : operatorsPart?.(text, node);
}

function asWordOfUnit(path: string): string {
  return kinds.plainPath.parse([path], ".");
}
