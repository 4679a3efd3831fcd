// Takes the place of the nginx or HAProxy that Kubespray runs on a worker, and gives it back. The balancer gets that pod's port,
// so no kubeconfig and no certificate changes.
import { join } from "node:path";
import { formatEndpoint, isLoopback } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { YamlFile } from "../../base/yaml/file.js";
import { BALANCER_UNITS, SERVICE_UNIT } from "../../deploy/units.js";
import type { ObservedNode } from "../../inspect/node/node.js";
import { WAITING_UNIT } from "../../kernel/systemd/systemctl.js";
import { contextOf } from "../../kubeconfig/load.js";
import { waitUntil } from "../plan.js";
import type { NodeAction, NodePorts } from "./actions.js";
import type { DesiredNode } from "./desired.js";
import { awaitLease, RESTART_KUBELET } from "./kubeconfigs.js";

const MANIFESTS = ["nginx-proxy.yml", "haproxy.yml"];
/** A kubelet is told of a changed manifest at once, and also looks every 20 s. */
const POD_TIMEOUT_MS = 25 * SECOND;

/** Kubespray's static pod. While the balancer has its port, the manifest is at `kept`. */
export interface LocalProxy {
  readonly manifest: string;
  readonly kept: string;
  readonly port: number;
}

export function findLocalProxy({
  files,
  settings,
  kubeconfigs,
  kubeletConf,
  apiserver,
}: ObservedNode): LocalProxy | undefined {
  const found = MANIFESTS.map((name) => ({
    manifest: join(settings.kubernetesDir, "manifests", name),
    kept: join(settings.kubernetesDir, `${name}.before-kubemoor`),
  })).find(({ manifest, kept }) => files.has(manifest) || files.has(kept));
  const kubelet = kubeconfigs.own.find(({ path }) => path === kubeletConf);
  // A kubelet that a plain adoption has moved no longer names the pod's port.
  if (!found || !kubelet || kubelet.previous || apiserver) return undefined;
  return isLoopback(kubelet.server.host) ? { ...found, port: kubelet.server.port } : undefined;
}

/** Gives the pod whose port the balancer has taken. */
export function findReplacedProxy(node: ObservedNode): LocalProxy | undefined {
  const proxy = findLocalProxy(node);
  return proxy && node.files.has(proxy.kept) ? proxy : undefined;
}

/** A takeover may have been killed before it took the port, so this also gives a pod that still serves it. */
export function findProxyToRestore(node: ObservedNode): LocalProxy | undefined {
  const proxy = findLocalProxy(node);
  const isTakingOver =
    proxy && !node.balancer.status && node.settings.balancer.listen.some(({ port }) => port === proxy.port);
  return isTakingOver ? proxy : findReplacedProxy(node);
}

/** Returns undefined on a control-plane node, whose kubelet uses its own apiserver. */
export function requireKubespray(node: ObservedNode): LocalProxy | undefined {
  const proxy = findLocalProxy(node);
  if (proxy || node.apiserver) return proxy;
  const kubelet = node.kubeconfigs.own.find(({ path }) => path === node.kubeletConf);
  if (!kubelet)
    throw new Error(`${node.kubeletConf} does not exist: let Kubespray join this node with its nginx first`);
  throw new Error(
    `the kubelet uses ${formatEndpoint(kubelet.server)}, and no ${MANIFESTS.join(" or ")} serves that on this node; leave out --kubespray, or revert an earlier adoption first`,
  );
}

/** `start` is what starts the balancer where its port is free. */
export function planTakeOver(
  node: ObservedNode,
  { localProxy }: DesiredNode,
  start: readonly NodeAction[],
): readonly NodeAction[] {
  if (!localProxy?.isReplaced || !node.files.has(localProxy.manifest)) return start;
  const { manifest, kept, port } = localProxy;
  const settingAside = planSetAside(node, localProxy);
  if (settingAside.length > 0) return [...settingAside, ...start];
  return [
    {
      summary: `move ${manifest} to ${kept}, and start the balancer once port ${port} is free`,
      apply: (ports) => takePort(ports, localProxy),
    },
    {
      summary: "send a request with the kubelet's kubeconfig",
      apply: (ports) => untilReached(node, ports, "the balancer"),
    },
    awaitLease(true),
  ];
}

export function planHandBack(node: ObservedNode, { localProxy }: DesiredNode): NodeAction[] {
  const isWaiting = !node.unit(WAITING_UNIT).isStopped;
  if (!localProxy || localProxy.isReplaced || !(isWaiting || node.files.has(localProxy.kept))) return [];
  const { manifest, kept } = localProxy;
  const settingAside = planSetAside(node, localProxy);
  const units = node.unit(SERVICE_UNIT).path ? BALANCER_UNITS : [];
  const handBack: NodeAction = {
    summary: `stop the balancer, put ${manifest} back, and wait until that pod serves`,
    async apply(ports) {
      const { host } = ports;
      if (!(await host.unit(WAITING_UNIT)).isStopped) await host.systemctl("stop", WAITING_UNIT);
      // A pod that started before its port was free would crash, and the kubelet would hold it back.
      if (settingAside.length > 0 || !node.files.has(manifest)) await host.stopAndCopy(units, kept, manifest);
      else if (units.length > 0) await host.systemctl("stop", ...units);
      await untilReached(node, ports, `the pod of ${manifest}`);
    },
  };
  // A kubelet holds a pod that has crashed back for up to 5 minutes, even after its manifest was away. A restart ends that,
  // and must come while there is an API, or the Node is NotReady for a moment.
  const hasApi = node.balancer.status?.ready && node.unit(SERVICE_UNIT).isActive;
  return [...settingAside, ...(localProxy.mayHaveCrashed && hasApi ? RESTART_KUBELET : []), handBack];
}

/** A run of Kubespray may have written the manifest again. That pod keeps crashing, since the balancer has its port. */
function planSetAside({ files, balancer }: ObservedNode, { manifest, kept, port }: LocalProxy): NodeAction[] {
  if (!files.has(manifest) || !balancer.status?.listen.includes(`127.0.0.1:${port}`)) return [];
  return [{ summary: `move ${manifest} to ${kept}`, apply: ({ host }) => host.rename(manifest, kept) }];
}

async function takePort(ports: NodePorts, { manifest, kept, port }: LocalProxy): Promise<void> {
  const { host } = ports;
  await host.startOncePortIsFree(port, BALANCER_UNITS);
  await host.rename(manifest, kept);
  const look = async (): Promise<string | undefined> =>
    (await host.unit(WAITING_UNIT)).isStopped
      ? undefined
      : `port ${port} is not free, or the balancer is still starting (ss -ltnp)`;
  await waitUntil(look, POD_TIMEOUT_MS, ports);
  if (!(await host.unit(SERVICE_UNIT)).isActive)
    throw new Error(`the balancer did not start; see journalctl -u ${SERVICE_UNIT}`);
}

async function untilReached({ kubeletConf, files }: ObservedNode, ports: NodePorts, proxy: string): Promise<void> {
  const context = contextOf([YamlFile.lenient(kubeletConf, files.text(kubeletConf) ?? "")]);
  let cause = "";
  const look = (): Promise<string | undefined> =>
    ports.api.test(context, true, false).then(
      () => undefined,
      (error: unknown) => {
        cause = messageOf(error);
        return `${proxy} does not bring the kubelet to an apiserver`;
      },
    );
  await waitUntil(look, POD_TIMEOUT_MS, ports).catch((error: unknown) => {
    throw new Error(`${messageOf(error)}: ${cause}`);
  });
}
