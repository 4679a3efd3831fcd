// Plans `adopt node`, `revert node`, and the way back from a failure of either. Each is a desired state for the one planner.
import { join } from "node:path";
import { chooseListener, destinationOf } from "../../balancer/destination.js";
import { NODE_CONFIG_PATH } from "../../balancer/settings.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import type { SettingSources } from "../../config/settings.js";
import { socketAddresses } from "../../deploy/units.js";
import { configurationIn, parseAddress } from "../../inspect/cluster/config-maps.js";
import type { Inspection } from "../../inspect/inspection.js";
import { listenersOf, type ObservedNode } from "../../inspect/node/node.js";
import { type ChangePlan, joinPlans } from "../plan.js";
import type { NodeAction, NodePorts } from "./actions.js";
import { planCertificate } from "./certificate.js";
import { type ConfigSources, planConfig, type PlannedConfig } from "./config-file.js";
import { findDependants } from "./dependants.js";
import { adoptedNode, nodeAsFound, revertedNode, runsOutsideSystemd, SERVICE_PATH, SOCKET_PATH } from "./desired.js";
import { planDifference } from "./difference.js";
import { canServeClusterIp, findDoubts, warnOfUnreadyPods } from "./doubts.js";
import { moveAsFound, moveBack, moveToBalancer, NO_MOVES } from "./kubeconfigs.js";
import { findLocalProxy, findProxyToRestore, findReplacedProxy, requireKubespray } from "./kubespray.js";
import { planReport, planReportRemoval } from "./report.js";
import { clustersAddress, NOT_HOLDING, planHolding } from "./virtual-address.js";

export type AdoptionFlags = SettingSources["flags"] & ConfigSources["flags"] & { readonly kubespray?: boolean };

export function planAdoption(inspection: Inspection, flags: AdoptionFlags): ChangePlan<NodePorts> {
  const { node, cluster } = inspection;
  const localProxy = flags.kubespray ? requireKubespray(node) : findReplacedProxy(node);
  // Kubespray's clients name both localhost and 127.0.0.1.
  const listen =
    flags.kubespray && localProxy ? [`127.0.0.1:${localProxy.port}`, `[::1]:${localProxy.port}`] : flags.listen;
  const config = configOf(inspection, { ...flags, listen });
  const { settings } = config;
  const isManaged = !runsOutsideSystemd(node);
  const listener = chooseListener(
    isManaged ? socketAddresses(settings).map((each) => parseServer(each)) : settings.listen,
  );
  const holding = isManaged ? planHolding(inspection, settings, flags) : NOT_HOLDING;
  // Kubespray would write the kubeconfigs and the certificates again.
  const moves = flags.kubespray ? NO_MOVES : moveToBalancer(node, listener, settings.server, cluster?.listed.value);
  const certificate = flags.kubespray ? { actions: [] } : planCertificate(inspection, listener.host);

  const clients = {
    kubeconfigs: moves.changes,
    localProxy: localProxy && { ...localProxy, isReplaced: true, isKept: true },
  };
  const desired = isManaged ? adoptedNode(node, { ...holding, config }, clients) : nodeAsFound(node, clients);
  const { critical, actions } = planDifference(node, desired, cluster?.leaseRenewedAt);
  const isKubeletMoving = moves.changes.some(({ path }) => path === node.kubeletConf);
  const kubelet = isKubeletMoving
    ? { server: listener, ips: [] }
    : node.kubeconfigs.own.find(({ path }) => path === node.kubeletConf);
  return joinPlans<NodePorts>(
    findDoubts(inspection, settings, listener, localProxy?.port),
    { warnings: [...config.warnings, ...moves.warnings, ...warnOfUnreadyPods(inspection, critical)] },
    { critical: [...holding.guard, ...critical], actions },
    holding,
    certificate,
    { actions: planReport(inspection, settings, kubelet, critical.length > 0) },
    { notes: node.hasJoined ? [] : [`Give kubeadm the balancer's address, ${formatEndpoint(listener)}.`] },
  );
}

/** `server` is --server. */
export function planReversion(inspection: Inspection, server: Endpoint | undefined): ChangePlan<NodePorts> {
  const { node, cluster } = inspection;
  const localProxy = findProxyToRestore(node);
  if (localProxy && server)
    throw new ConfigError(`this node goes back to ${localProxy.manifest}, so leave out --server`);
  const obstacles = findDependants(inspection, localProxy !== undefined);
  const given = server && `https://${formatEndpoint(server)}`;
  // Kubespray's kubeconfigs name the listener too, and stay as they are.
  const moves = localProxy ? NO_MOVES : moveBack(node, given, publishedServer(inspection));

  const clients = {
    kubeconfigs: moves.changes,
    localProxy: localProxy && { ...localProxy, isReplaced: false, isKept: false, mayHaveCrashed: true },
  };
  const isManaged = !runsOutsideSystemd(node);
  const desired = isManaged ? revertedNode(node, clients) : nodeAsFound(node, clients);
  const { critical, actions } = planDifference(node, desired, cluster?.leaseRenewedAt);
  const manifest = join(node.settings.kubernetesDir, "manifests/kubemoor-balancer.yaml");
  const command = node.files.has(manifest) ? `rm ${manifest}` : "pkill --full '^kubemoor balancer'";
  return {
    obstacles,
    warnings: [...moves.warnings, ...warnOfUnreadyPods(inspection, critical)],
    critical,
    actions: [...actions, ...planReportRemoval(inspection)],
    instructions: isManaged
      ? []
      : [{ where: "this node", command, purpose: "stop the balancer, which runs outside systemd" }],
  };
}

/** Gives the actions that lead from `now` back to what the command found. */
export function planReturn({ node: found, cluster }: Inspection, now: ObservedNode): NodeAction[] {
  const proxy = findLocalProxy(found);
  const isKept = proxy !== undefined && found.files.has(proxy.kept);
  const localProxy = proxy && { ...proxy, isKept, isReplaced: isKept && found.balancer.state === "running" };
  const clients = { kubeconfigs: moveAsFound(found, now, cluster?.leaseRenewedAt), localProxy };
  const { critical, actions } = planDifference(now, nodeAsFound(found, clients), Infinity);
  return [...critical, ...actions];
}

function configOf(
  inspection: Inspection,
  { server, listen, metricsListen, virtualAddress }: AdoptionFlags,
): PlannedConfig {
  const { node, cluster } = inspection;
  const service = node.files.text(SERVICE_PATH);
  return planConfig({
    file: node.files.text(NODE_CONFIG_PATH),
    service: service === undefined ? undefined : { path: SERVICE_PATH, text: service },
    socket: node.files.text(SOCKET_PATH),
    flags: { server, listen, metricsListen, virtualAddress },
    replicas: node.hasJoined ? (cluster?.members.map(({ client }) => client.endpoint) ?? []) : [],
    virtualAddress: clustersAddress(inspection),
    kubeletConf: node.kubeletConf,
    canServeClusterIp: canServeClusterIp(inspection),
  });
}

/** After `revert cluster`, this is where a node goes that joined through its balancer. */
function publishedServer({ node, cluster }: Inspection): string | undefined {
  const { controlPlaneEndpoint } = configurationIn(cluster?.kubeadm.value);
  const endpoint = controlPlaneEndpoint ? parseAddress(controlPlaneEndpoint) : undefined;
  const isElsewhere =
    endpoint && destinationOf(endpoint, { listeners: listenersOf(node), ownApiservers: [] }) === "elsewhere";
  return isElsewhere ? `https://${formatEndpoint(endpoint)}` : undefined;
}
