// Runs `kubemoor adopt node` and `kubemoor revert node`. Each is a list of the steps in this folder.
import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { NODE_CONFIG_PATH } from "../../balancer/settings.js";
import { type Endpoint, formatEndpoint, isLoopback, parseServer } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { readTextIfExists } from "../../base/files.js";
import type { CheckResult } from "../../check/check.js";
import { certificatesCheck } from "../../check/cluster/certificates.js";
import { configurationIn, KUBEADM_CONFIG, readEmbedded } from "../../check/cluster/config-maps.js";
import { replicasCheck } from "../../check/cluster/replicas.js";
import { nftablesCheck } from "../../check/kernel/nftables.js";
import { portsCheck } from "../../check/kernel/ports.js";
import { routeCheck } from "../../check/kernel/route.js";
import { readNodeKubeconfigs } from "../../check/node/kubeconfigs.js";
import { runCheck } from "../../check/run.js";
import { SERVICE_UNIT } from "../../deploy/units.js";
import { hasSystemd, readUnit } from "../../kernel/systemd/systemctl.js";
import { chooseListener } from "../kubeconfig.js";
import { obstaclesIn, Procedure, type ProcedureOptions, type ProcedureResult } from "../procedure.js";
import { installBalancer, removeBalancer, SERVICE_PATH, SOCKET_PATH } from "./balancer.js";
import { reissueCertificate } from "./certificate.js";
import { type ConfigSources, planConfig, type PlannedConfig } from "./config-file.js";
import type { NodeContext } from "./context.js";
import { findDependants } from "./dependants.js";
import { findKeepalivedObstacles, installKeepalived, removeKeepalived } from "./keepalived.js";
import { moveKubeconfigs, moveKubeconfigsBack } from "./kubeconfigs.js";
import { KUBELET_UNIT } from "./kubelet.js";
import {
  findReplacedProxy,
  listenersOf,
  removeKeptManifest,
  replaceLocalProxy,
  requireKubespray,
  restoreLocalProxy,
} from "./kubespray.js";
import { publishReport, removeReport } from "./report.js";

/** This empty file stands while a node's first adoption is unfinished, so that a later run knows how far back to go. */
const UNFINISHED = "/etc/.kubemoor-adopting";

export async function adoptNode(
  node: NodeContext,
  flags: ConfigSources["flags"],
  options: ProcedureOptions,
): Promise<ProcedureResult> {
  const procedure = new Procedure(options);
  await requireControl(node, options);
  procedure.refuseFor(await findObstacles(node));
  const config = await readConfig(node, flags);
  procedure.refuseFor(await findKeepalivedObstacles(config.settings));
  const listener = chooseListener(config.settings.listen);
  const replaced = await findReplacedProxy(node);
  if (replaced && listener.port !== replaced.port)
    procedure.refuseFor([
      `Kubespray's kube-proxy and CNI use port ${replaced.port}, and would be cut off. Leave out --listen.`,
    ]);

  const isFirst = existsSync(UNFINISHED) || !(await hasAnyTrace(node));
  if (isFirst && !options.dryRun) await writeFile(UNFINISHED, "");
  const removeAll = async (): Promise<void> => {
    await procedure.run([moveKubeconfigsBack(node, undefined, undefined), removeBalancer(node)], null);
    await rm(UNFINISHED);
  };
  await procedure.run(
    [installBalancer(node, config), moveKubeconfigs(node, listener, config.settings.server)],
    isFirst ? removeAll : undefined,
  );
  if (!options.dryRun) await rm(UNFINISHED, { force: true });
  await procedure.run([installKeepalived(config.settings)], null);
  await procedure.run([reissueCertificate(node, listener)]);
  await procedure.run([publishReport(node, config.settings)]);
  return procedure.result(node.hasJoined ? [] : [`Give kubeadm the balancer's address, ${formatEndpoint(listener)}.`]);
}

/** It changes no kubeconfig and no certificate, since Kubespray would write those again. */
export async function adoptKubesprayNode(
  node: NodeContext,
  flags: ConfigSources["flags"],
  options: ProcedureOptions,
): Promise<ProcedureResult> {
  const procedure = new Procedure(options);
  await requireControl(node, options);
  const proxy = await requireKubespray(node);
  procedure.refuseFor(await findObstacles(node, proxy?.port));
  const config = await readConfig(node, { ...flags, listen: proxy && listenersOf(proxy) });
  procedure.refuseFor(await findKeepalivedObstacles(config.settings));

  const removeAll = (): Promise<void> =>
    procedure.run(
      proxy
        ? [restoreLocalProxy(node, proxy), removeBalancer(node), removeKeptManifest(proxy)]
        : [removeBalancer(node)],
      null,
    );
  await procedure.run(
    [proxy ? replaceLocalProxy(node, config, proxy) : installBalancer(node, config)],
    node.inputs.balancer ? undefined : removeAll,
  );
  await procedure.run([installKeepalived(config.settings)], null);
  await procedure.run([publishReport(node, config.settings)]);
  return procedure.result([]);
}

export async function revertNode(
  node: NodeContext,
  server: Endpoint | undefined,
  options: ProcedureOptions,
): Promise<ProcedureResult> {
  const procedure = new Procedure(options);
  await requireControl(node, options);
  const proxy = await findReplacedProxy(node);
  if (proxy && server) throw new ConfigError(`this node goes back to ${proxy.manifest}, so leave out --server`);
  procedure.refuseFor(await findDependants(node, proxy !== undefined));
  await procedure.run([
    proxy
      ? restoreLocalProxy(node, proxy)
      : moveKubeconfigsBack(node, server && `https://${formatEndpoint(server)}`, await readEndpoint(node)),
  ]);
  // The node no longer needs the balancer, so a failure from here on is no reason to bring it back.
  await procedure.run(
    [removeKeepalived(), removeBalancer(node), removeReport(node), ...(proxy ? [removeKeptManifest(proxy)] : [])],
    null,
  );
  if (!options.dryRun) await rm(UNFINISHED, { force: true });
  return procedure.result([]);
}

async function requireControl(node: NodeContext, { dryRun }: ProcedureOptions): Promise<void> {
  if (dryRun) return;
  if (process.getuid?.() !== 0) throw new Error("this needs root; --dry-run shows the plan without it");
  if (!hasSystemd()) throw new Error("this needs systemd; without it, see the static pod in docs/install.md");
  if (node.hasJoined && !(await readUnit(KUBELET_UNIT)).path)
    throw new Error(`there is no ${KUBELET_UNIT} to restart; move this node by hand, as docs/install.md shows`);
}

/** `takenPort` is expected to be in use, by the proxy that the balancer replaces. */
async function findObstacles({ inputs, hasJoined, narrator }: NodeContext, takenPort?: number): Promise<string[]> {
  const balancer = inputs.listeners.balancer.filter(({ port }) => port !== takenPort);
  const balancerOnly = { ...inputs, proxy: undefined, listeners: { balancer, proxy: [] } };
  const [ports, replicas, certificates, route] = (await Promise.all(
    [portsCheck, replicasCheck, certificatesCheck, routeCheck].map((check) => runCheck(check, balancerOnly)),
  )) as [CheckResult, CheckResult, CheckResult, CheckResult];
  // A node that has not joined has nothing to lose, and its cluster may not exist yet.
  const doubts = hasJoined ? [route, ...(replicas.state === "todo" ? [replicas] : [])] : [replicas, certificates];
  for (const doubt of doubts) if ("remedy" in doubt) narrator.warn(`${doubt.detail}. ${doubt.remedy}`);
  return hasJoined ? obstaclesIn(ports, replicas, certificates) : obstaclesIn(ports);
}

async function readConfig(
  { inputs, kubeletConf, hasJoined, narrator }: NodeContext,
  flags: ConfigSources["flags"],
): Promise<PlannedConfig> {
  const kernel = await runCheck(nftablesCheck, inputs);
  if (kernel.state === "failed")
    narrator.warn(`the balancer will not serve the kubernetes ClusterIP: ${kernel.detail}`);
  const service = await readTextIfExists(SERVICE_PATH);
  const members = hasJoined && "memberList" in inputs.cluster ? inputs.cluster.memberList.members : [];
  return planConfig({
    file: await readTextIfExists(NODE_CONFIG_PATH),
    service: service === undefined ? undefined : { path: SERVICE_PATH, text: service },
    socket: await readTextIfExists(SOCKET_PATH),
    flags,
    replicas: members.map(({ client }) => client.endpoint),
    kubeletConf,
    canServeClusterIp: kernel.state !== "failed",
  });
}

async function hasAnyTrace({ inputs }: NodeContext): Promise<boolean> {
  const isInUse = (await readNodeKubeconfigs(inputs)).some(({ pointsAt }) => pointsAt === "balancer");
  return (
    isInUse || inputs.balancer !== undefined || existsSync(SERVICE_PATH) || (await readUnit(SERVICE_UNIT)).isEnabled
  );
}

/** After `revert cluster`, this is where a node goes that joined through its balancer. */
async function readEndpoint({ inputs: { cluster } }: NodeContext): Promise<string | undefined> {
  const config = "session" in cluster ? (await readEmbedded(cluster.session.api, KUBEADM_CONFIG)).value : undefined;
  const text = config && configurationIn(config).controlPlaneEndpoint;
  const endpoint = text ? parseServer(text) : undefined;
  return endpoint && !isLoopback(endpoint.host) ? `https://${formatEndpoint(endpoint)}` : undefined;
}
