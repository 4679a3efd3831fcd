// Takes the place of the nginx or HAProxy that Kubespray runs on a worker, and gives it back. The balancer gets that pod's port,
// so no kubeconfig and no certificate changes.
import { existsSync } from "node:fs";
import { copyFile, rename, rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { formatEndpoint, isLoopback } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { YamlFile } from "../../base/yaml-file.js";
import { advertisedAddress } from "../../check/node/kubeconfigs.js";
import { BALANCER_UNITS, SERVICE_UNIT } from "../../deploy/units.js";
import {
  cancelWaitForPort,
  isWaitingForPort,
  readUnit,
  startOncePortIsFree,
  systemctl,
} from "../../kernel/systemd/systemctl.js";
import { previousOf } from "../../kubeconfig/edit/rewrite.js";
import { loadContext } from "../../kubeconfig/load.js";
import { testThroughBalancer } from "../kubeconfig.js";
import { type Action, type Step, waitUntil } from "../procedure.js";
import { installBalancer } from "./balancer.js";
import type { PlannedConfig } from "./config-file.js";
import type { NodeContext } from "./context.js";
import { awaitLease, restartKubelet } from "./kubelet.js";

const MANIFESTS = ["nginx-proxy.yml", "haproxy.yml"];
/** A kubelet is told of a changed manifest at once, and also looks every 20 s. */
const POD_TIMEOUT_MS = 25 * SECOND;

/** Kubespray's static pod. While the balancer has its port, the manifest is at `kept`. */
export interface LocalProxy {
  readonly manifest: string;
  readonly kept: string;
  readonly port: number;
}

async function findLocalProxy(node: NodeContext): Promise<LocalProxy | undefined> {
  const dir = resolve(node.inputs.kubernetesDir);
  const paths = MANIFESTS.map((name) => ({
    manifest: join(dir, "manifests", name),
    kept: join(dir, `${name}.before-kubemoor`),
  }));
  const found = paths.find(({ manifest, kept }) => existsSync(manifest) || existsSync(kept));
  if (!found || !node.hasJoined || (await advertisedAddress(dir))) return undefined;
  // A kubelet that a plain adoption has moved no longer names the pod's port.
  if (previousOf(await YamlFile.readLeniently(node.kubeletConf))) return undefined;
  const { host, port } = (await loadContext([node.kubeletConf])).server;
  return host === "localhost" || isLoopback(host) ? { ...found, port } : undefined;
}

/** Gives the pod whose port the balancer has taken. */
export async function findReplacedProxy(node: NodeContext): Promise<LocalProxy | undefined> {
  const proxy = await findLocalProxy(node);
  return proxy && existsSync(proxy.kept) ? proxy : undefined;
}

/** It resolves to undefined on a control-plane node, whose kubelet uses its own apiserver. */
export async function requireKubespray(node: NodeContext): Promise<LocalProxy | undefined> {
  const proxy = await findLocalProxy(node);
  if (proxy || (await advertisedAddress(node.inputs.kubernetesDir))) return proxy;
  if (!node.hasJoined)
    throw new Error(`${node.kubeletConf} does not exist: let Kubespray join this node with its nginx first`);
  const { server } = await loadContext([node.kubeletConf]);
  throw new Error(
    `the kubelet uses ${formatEndpoint(server)}, and no ${MANIFESTS.join(" or ")} serves that on this node; leave out --kubespray, or revert an earlier adoption first`,
  );
}

/** Kubespray's clients name both localhost and 127.0.0.1. */
export function listenersOf({ port }: LocalProxy): string[] {
  return [`127.0.0.1:${port}`, `[::1]:${port}`];
}

export function replaceLocalProxy(node: NodeContext, config: PlannedConfig, proxy: LocalProxy): Step {
  const { manifest, kept, port } = proxy;
  const takeOver: Action[] = [
    {
      summary: `move ${manifest} to ${kept}, and start the balancer once port ${port} is free`,
      apply: () => takePort(node, proxy),
      undo: () => givePortBack(node, proxy),
    },
    { summary: "send a request with the kubelet's kubeconfig", apply: () => testKubeletConf(node) },
  ];
  return async () => {
    if (!existsSync(manifest)) return installBalancer(node, config)();
    // A run of Kubespray has written the manifest again. That pod cannot have the port.
    if (node.inputs.balancer?.listen.includes(`127.0.0.1:${port}`))
      return [
        { summary: `move ${manifest} to ${kept}`, apply: () => rename(manifest, kept) },
        ...(await installBalancer(node, config)()),
      ];
    return [...(await installBalancer(node, config, takeOver)()), awaitLease(node, true)];
  };
}

export function restoreLocalProxy(node: NodeContext, proxy: LocalProxy): Step {
  const summary = `put ${proxy.manifest} back, stop the balancer, and wait until that pod serves`;
  const action = { summary, apply: () => givePortBack(node, proxy), undo: () => takePort(node, proxy) };
  return async () => {
    if (!existsSync(proxy.kept)) return [];
    // A kubelet holds a pod that has crashed back for up to 5 minutes, even after its manifest was away. A restart ends that,
    // and must come while there is an API, or the Node is NotReady for a moment.
    return [
      ...(node.inputs.balancer?.ready && (await readUnit(SERVICE_UNIT)).isActive ? restartKubelet(node) : []),
      action,
    ];
  };
}

/** The kept manifest goes last, since it tells a later run what this node is. */
export function removeKeptManifest({ kept }: LocalProxy): Step {
  return async () => (existsSync(kept) ? [{ summary: `remove ${kept}`, apply: () => rm(kept) }] : []);
}

async function takePort(node: NodeContext, { manifest, kept, port }: LocalProxy): Promise<void> {
  await startOncePortIsFree(port, BALANCER_UNITS);
  await rename(manifest, kept);
  const obstacle = async (): Promise<string | undefined> =>
    (await isWaitingForPort()) ? `port ${port} is not free, or the balancer is still starting (ss -ltnp)` : undefined;
  await waitUntil(obstacle, POD_TIMEOUT_MS, node.narrator);
  if (!(await readUnit(SERVICE_UNIT)).isActive)
    throw new Error(`the balancer did not start; see journalctl -u ${SERVICE_UNIT}`);
}

/** The manifest goes first, so that the node has a proxy whenever this is killed. */
async function givePortBack(node: NodeContext, { manifest, kept }: LocalProxy): Promise<void> {
  await cancelWaitForPort();
  if (!existsSync(manifest)) {
    // The kubelet must never see half a manifest.
    await copyFile(kept, `${kept}.tmp`);
    await rename(`${kept}.tmp`, manifest);
  }
  if ((await readUnit(SERVICE_UNIT)).path) await systemctl("stop", ...BALANCER_UNITS);
  const obstacle = (): Promise<string | undefined> =>
    testKubeletConf(node).then(
      () => undefined,
      () => `the pod of ${manifest} does not bring the kubelet to an apiserver (crictl ps --all)`,
    );
  await waitUntil(obstacle, POD_TIMEOUT_MS, node.narrator);
}

async function testKubeletConf({ kubeletConf }: NodeContext): Promise<void> {
  await testThroughBalancer(await loadContext([kubeletConf])).catch((error: unknown) => {
    throw new Error(`${kubeletConf} does not work: ${messageOf(error)}`);
  });
}
