// Points the node's kubeconfigs at the balancer and back, and restarts the programs that have read them.
import { isIP } from "node:net";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import { diffOf } from "../../base/diff.js";
import { ConfigError, messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { YamlFile } from "../../base/yaml/file.js";
import { toYaml } from "../../base/yaml/write.js";
import { KUBELET_UNIT, SERVICE_UNIT } from "../../deploy/units.js";
import type { NodeKubeconfig } from "../../inspect/node/kubeconfigs.js";
import { type ObservedNode, pointsAt, readersOf } from "../../inspect/node/node.js";
import {
  type ClusterEntry,
  contextOf,
  HTTPS_PORT,
  NAME_IN_EVERY_CERTIFICATE,
  selectEntries,
} from "../../kubeconfig/load.js";
import { pointAtBalancer, pointBack } from "../../workstation/node-balancer/rewrite.js";
import { waitUntil } from "../plan.js";
import { type NodeAction, systemctl } from "./actions.js";
import type { DesiredNode } from "./desired.js";

/** A kubelet renews its Lease as it starts. This leaves time to put the node back before it is NotReady, 40 s after a renewal. */
const LEASE_TIMEOUT_MS = 20 * SECOND;
/** A kubelet starts a container again at once, or after 10, 20 or 40 s if that has ended lately. */
const STATIC_POD_TIMEOUT_MS = 60 * SECOND;

export interface KubeconfigChange {
  readonly path: string;
  readonly contextName: string | undefined;
  readonly before: string;
  /** The first of these that gets a request through is written. */
  readonly texts: readonly [string, ...string[]];
  readonly isToBalancer: boolean;
}

export interface KubeconfigMoves {
  readonly changes: readonly KubeconfigChange[];
  readonly warnings: readonly string[];
}

export const NO_MOVES: KubeconfigMoves = { changes: [], warnings: [] };

export function moveToBalancer(
  node: ObservedNode,
  balancer: Endpoint,
  servers: readonly Endpoint[],
  listed?: readonly Endpoint[],
): KubeconfigMoves {
  const { own, home, caller } = node.kubeconfigs;
  const isBehind = (each: NodeKubeconfig): boolean => {
    const destination = pointsAt(node, each, listed);
    return destination === "elsewhere" || (destination === "balancer" && each.server.port !== balancer.port);
  };
  // A user's own file may also name one replica, or a public address, on purpose.
  const oldServers = own.flatMap((each) => [each.server, serverBeforeAdoption(each)]).map(formatEndpoint);
  const isCopy = (each: NodeKubeconfig): boolean => oldServers.includes(formatEndpoint(each.server)) && isBehind(each);
  const moves = changeEach(node, [...home.filter(isCopy), ...own.filter(isBehind)], true, (cluster, each) => {
    const textFor = (serverName?: string): string =>
      pointAtBalancer(cluster, { balancer, seeds: servers, serverName }).text;
    // A router that chooses its backend by SNI knows only the file's own name.
    return each.tlsServerName || isIP(each.server.host) ? [textFor()] : [textFor(), textFor(each.server.host)];
  });
  const flag = ` --listen ${formatEndpoint(balancer)}`;
  return { ...moves, warnings: [...moves.warnings, ...caller.filter(isCopy).map((each) => describeLeft(each, flag))] };
}

/** `given` is --server. `published` is where the cluster sends new nodes, unless that is the balancer. */
export function moveBack(
  node: ObservedNode,
  given: string | undefined,
  published: string | undefined,
): KubeconfigMoves {
  const { own, home, caller } = node.kubeconfigs;
  const isOnBalancer = (each: NodeKubeconfig): boolean => pointsAt(node, each) === "balancer";
  // On a node that was reset, root's copy is a leftover, and must not hold the revert up.
  const moving = [...(node.hasJoined ? home : []), ...own].filter(isOnBalancer);
  const left = [...(node.hasJoined ? [] : home), ...caller].filter(isOnBalancer);
  const fallback = moving.find(({ previous }) => previous)?.previous?.server ?? published;
  const unknown = moving.find(({ previous }) => !(given ?? previous?.server ?? fallback));
  if (unknown)
    throw new ConfigError(
      `nothing says where ${unknown.path} pointed before the balancer; run kubemoor revert cluster first, or give that address with --server`,
    );
  const moves = changeEach(node, moving, false, (cluster, { previous, tlsServerName }) => {
    const unrecorded = { tlsServerName: tlsServerName === NAME_IN_EVERY_CERTIFICATE ? undefined : tlsServerName };
    const server = given ?? previous?.server ?? fallback ?? "";
    return [pointBack(cluster, { ...(previous ?? unrecorded), server }).text];
  });
  return {
    ...moves,
    warnings: [...moves.warnings, ...left.map((each) => describeLeft(each, " --restore"))],
  };
}

/** Undoes what has changed between two observations. A move that the kubelet was never seen to take up is undone too. */
export function moveAsFound(
  found: ObservedNode,
  now: ObservedNode,
  leaseRenewedAt: number | undefined,
): KubeconfigChange[] {
  const { startedAt = Infinity } = found.unit(KUBELET_UNIT);
  const isKubeletProven =
    (leaseRenewedAt ?? 0) > startedAt && !found.files.hasChangedSince(found.kubeletConf, startedAt);
  const before = [...found.kubeconfigs.home, ...found.kubeconfigs.own];
  const changes = [...now.kubeconfigs.home, ...now.kubeconfigs.own].flatMap(({ path, contextName, text, server }) => {
    const was = before.find((each) => each.path === path && each.contextName === contextName);
    if (!was) return [];
    const unproven = path === found.kubeletConf && !isKubeletProven ? was.previous : undefined;
    if (!unproven && formatEndpoint(was.server) === formatEndpoint(server)) return [];
    const wanted = unproven ? pointBack(clusterIn(path, text, contextName), unproven).text : was.text;
    const isToBalancer = !unproven && pointsAt(found, was) === "balancer";
    return [{ path, contextName, before: text, texts: [wanted] as const, isToBalancer }];
  });
  return changes.filter(({ path }, index) => changes.findIndex((each) => each.path === path) === index);
}

export function planKubeconfigs(
  node: ObservedNode,
  desired: DesiredNode,
  leaseRenewedAt: number | undefined,
): NodeAction[] {
  // A killed run may have moved a file back, and left its reader on a balancer that is about to go.
  const isLeaving = node.unit(SERVICE_UNIT).isActive && !desired.running.includes(SERVICE_UNIT);
  const restarts = node.kubeconfigs.own.flatMap((kubeconfig) => {
    const { path, previous } = kubeconfig;
    const isChanging = desired.kubeconfigs.some((each) => each.path === path);
    const wasMoved = previous !== undefined || (isLeaving && pointsAt(node, kubeconfig) === "elsewhere");
    const stale = readersOf(node, path).filter(
      ({ startedAt }) => isChanging || (wasMoved && node.files.hasChangedSince(path, startedAt)),
    );
    if (path !== node.kubeletConf) return stale.flatMap(({ name, pid }) => (pid ? [restartStaticPod(name, pid)] : []));

    const kubelet = node.unit(KUBELET_UNIT);
    if (isChanging || stale.length > 0 || (wasMoved && kubelet.path && !kubelet.isActive)) return RESTART_KUBELET;
    return wasMoved && (leaseRenewedAt ?? 0) < (kubelet.startedAt ?? 0) ? [awaitLease(false)] : [];
  });
  return [...desired.kubeconfigs.map((change) => rewrite(node, change)), ...restarts];
}

export const RESTART_KUBELET: readonly NodeAction[] = [systemctl("restart", KUBELET_UNIT), awaitLease(false)];

/** The renewal must come after the kubelet's start, or with `fromNow` after this action's. */
export function awaitLease(fromNow: boolean): NodeAction {
  return {
    summary: "wait until the kubelet renews its Lease",
    apply(ports) {
      const { host, api, clock } = ports;
      const now = clock.wallTime();
      const look = async (): Promise<string | undefined> => {
        const since = fromNow ? now : ((await host.unit(KUBELET_UNIT)).startedAt ?? Infinity);
        if (((await api.leaseRenewedAt()) ?? 0) > since) return undefined;
        return `the kubelet has not renewed its Lease since ${fromNow ? "the change" : "its start"} (journalctl -u kubelet)`;
      };
      return waitUntil(look, LEASE_TIMEOUT_MS, ports);
    },
  };
}

function restartStaticPod(name: string, pid: number): NodeAction {
  return {
    summary: `stop ${name}, and wait until the kubelet has started it again`,
    apply(ports) {
      if (ports.host.programs(name).some((each) => each.pid === pid)) ports.host.stopProgram(pid);
      const look = async (): Promise<string | undefined> =>
        ports.host.programs(name).some((each) => each.pid !== pid)
          ? undefined
          : `${name} has not started again (crictl ps --all)`;
      return waitUntil(look, STATIC_POD_TIMEOUT_MS, ports);
    },
  };
}

function rewrite(node: ObservedNode, { path, contextName, before, texts, isToBalancer }: KubeconfigChange): NodeAction {
  const { server } = contextOf([new YamlFile(path, texts[0])], contextName);
  return {
    summary: `point ${path} at ${formatEndpoint(server)}`,
    diff: diffOf(path, describeCluster(path, before, contextName), describeCluster(path, texts[0], contextName)),
    async apply({ host, api }) {
      const failures: string[] = [];
      for (const text of texts) {
        // Only the kubelet's credentials are tried. An expired admin.conf must not hold up the node.
        const testing = api.test(
          contextOf([new YamlFile(path, text)], contextName),
          isToBalancer,
          path !== node.kubeletConf,
        );
        const failure = await testing.then(() => undefined, messageOf);
        if (failure === undefined) return host.replace(path, before, text);
        failures.push(failure);
      }
      throw new Error(`${path} is unchanged: ${failures[0]}`);
    },
  };
}

/** Each file gets one change, for all its contexts. One that cannot be edited is left with a warning, unless it is the kubelet's. */
function changeEach(
  node: ObservedNode,
  moving: readonly NodeKubeconfig[],
  isToBalancer: boolean,
  edit: (cluster: ClusterEntry, kubeconfig: NodeKubeconfig) => KubeconfigChange["texts"],
): KubeconfigMoves {
  const changes = new Map<string, KubeconfigChange>();
  const unread = node.kubeconfigs.unreadable.map(({ path, reason }) => ({
    path,
    error: new ConfigError(reason) as unknown,
  }));
  for (const each of moving) {
    const { path, contextName, text } = each;
    try {
      const texts = edit(clusterIn(path, changes.get(path)?.texts[0] ?? text, contextName), each);
      changes.set(path, { path, contextName, before: text, texts, isToBalancer });
    } catch (error) {
      unread.push({ path, error });
    }
  }
  const fatal = unread.find(({ path }) => path === node.kubeletConf);
  if (fatal) throw fatal.error;
  return {
    changes: [...changes.values()],
    warnings: unread.map(({ path, error }) => `${path} is left as it is: ${messageOf(error)}`),
  };
}

function serverBeforeAdoption({ server, previous }: NodeKubeconfig): Endpoint {
  return previous ? parseServer(previous.server, HTTPS_PORT) : server;
}

/** Root does not write where another user can lay a symlink. */
function describeLeft({ path, server, contextName }: NodeKubeconfig, flags: string): string {
  return `${path} still points at ${formatEndpoint(server)}. As the user whose file it is, run: kubemoor kubeconfig ${path} --context ${contextName}${flags} --write`;
}

/** A diff of the whole file would show the credentials that stand beside the change. */
function describeCluster(path: string, text: string, contextName: string | undefined): string {
  const { server, "tls-server-name": name, extensions } = clusterIn(path, text, contextName).fields;
  const ours = extensions.filter((each) => each.name?.startsWith("kubemoor.io/"));
  return toYaml({ server, "tls-server-name": name, extensions: ours.length > 0 ? ours : undefined });
}

function clusterIn(path: string, text: string, contextName: string | undefined): ClusterEntry {
  return selectEntries([new YamlFile(path, text)], contextName).cluster;
}
