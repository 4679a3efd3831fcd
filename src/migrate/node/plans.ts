// Plans `adopt node`, `revert node`, and the way back from a failure of either. Each is a desired state for the one planner.
import { join } from "node:path";
import { chooseListener, destinationOf } from "../../balancer/destination.js";
import { NODE_CONFIG_PATH } from "../../balancer/settings.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { countOf } from "../../base/text.js";
import { describeResults, runCheck } from "../../check/check.js";
import { judgeCertificates } from "../../check/cluster/certificates.js";
import { judgeReplicas, replicasCheck } from "../../check/cluster/replicas.js";
import { judgePorts } from "../../check/kernel/ports.js";
import { routeCheck } from "../../check/kernel/route.js";
import type { SettingSources } from "../../config/settings.js";
import { socketAddresses } from "../../deploy/units.js";
import { configurationIn, parseAddress } from "../../inspect/cluster/config-maps.js";
import type { Inspection } from "../../inspect/inspection.js";
import { listenersOf, type ObservedNode } from "../../inspect/node/node.js";
import type { ChangePlan } from "../plan.js";
import type { NodeAction, NodePorts } from "./actions.js";
import { planCertificate } from "./certificate.js";
import { type ConfigSources, planConfig, type PlannedConfig } from "./config-file.js";
import { findDependants } from "./dependants.js";
import { adoptedNode, nodeAsFound, revertedNode, runsOutsideSystemd, SERVICE_PATH, SOCKET_PATH } from "./desired.js";
import { planDifference } from "./difference.js";
import { moveAsFound, moveBack, moveToBalancer, RESTART_KUBELET } from "./kubeconfigs.js";
import { findLocalProxy, findProxyToRestore, findReplacedProxy, requireKubespray } from "./kubespray.js";
import { planReport, planReportRemoval } from "./report.js";
import { clustersAddress, planAddressGuard, planHolding } from "./virtual-address.js";

/** Before this minor version, a kubelet that starts marks pods as not ready until it has probed them (KEP-4781). */
const KEEPS_READINESS_FROM = 35;

export type AdoptionFlags = SettingSources["flags"] & ConfigSources["flags"] & { readonly kubespray?: boolean };

export function planAdoption(inspection: Inspection, flags: AdoptionFlags): ChangePlan<NodePorts> {
  const { node, cluster, kernel } = inspection;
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
  const holding = planHolding(inspection, settings.virtualAddress, settings.adminListen as Endpoint, flags);
  // Kubespray would write the kubeconfigs and the certificates again.
  const moves = flags.kubespray
    ? { changes: [], warnings: [] }
    : moveToBalancer(node, listener, settings.server, cluster?.listed.value);
  const certificate: ChangePlan<NodePorts> = flags.kubespray
    ? { actions: [] }
    : planCertificate(inspection, listener.host);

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
  const doubts = findDoubts(inspection, config, localProxy?.port);
  const guard =
    holding.keepalivedConfig && settings.virtualAddress ? planAddressGuard(node, settings.virtualAddress) : [];
  return {
    obstacles: [
      ...doubts.obstacles,
      ...(holding.obstacles ?? []),
      ...(localProxy && listener.port !== localProxy.port
        ? [`Kubespray's kube-proxy and CNI use port ${localProxy.port}, and would be cut off. Leave out --listen.`]
        : []),
    ],
    warnings: [
      ...(isManaged ? [] : ["a balancer already runs here outside systemd, so it gets no config file and no units"]),
      ...(canServeClusterIp(inspection)
        ? []
        : [
            `the balancer will not serve the kubernetes ClusterIP: ${kernel.refusal.value ?? `Linux ${kernel.release} is too old`}`,
          ]),
      ...[doubts, config, moves, holding].flatMap(({ warnings = [] }) => warnings),
      ...warnOfUnreadyPods(inspection, critical),
    ],
    critical: [...guard, ...critical],
    actions: [
      ...actions,
      ...holding.actions,
      ...certificate.actions,
      ...planReport(inspection, settings, kubelet, critical.length > 0),
    ],
    instructions: [holding, certificate].flatMap(({ instructions = [] }) => instructions),
    notes: node.hasJoined ? holding.notes : [`Give kubeadm the balancer's address, ${formatEndpoint(listener)}.`],
  };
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
  const moves = localProxy ? { changes: [], warnings: [] } : moveBack(node, given, publishedServer(inspection));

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

function canServeClusterIp({ kernel }: Inspection): boolean {
  return !kernel.isTooOld && kernel.refusal.value === undefined;
}

/** `takenPort` is expected to be in use, by the proxy that the balancer replaces. */
function findDoubts(
  inspection: Inspection,
  { settings }: PlannedConfig,
  takenPort: number | undefined,
): { obstacles: string[]; warnings: string[] } {
  const { node, cluster } = inspection;
  const needed = [...settings.listen, settings.adminListen ?? []].flat().filter(({ port }) => port !== takenPort);
  const ports = node.sockets.value
    ? [
        judgePorts(
          node,
          needed.map(({ port }) => port),
          [],
        ),
      ]
    : [];
  const replicas = replicasCheck.run(inspection);
  const certificates = cluster ? [judgeCertificates(cluster, "127.0.0.1")] : [];
  // A node that has not joined has nothing to lose, and its cluster may not exist yet.
  if (!node.hasJoined)
    return {
      obstacles: describeResults(ports, "failed"),
      warnings: describeResults([replicas, ...certificates], "failed", "todo"),
    };

  // A replica that has left the endpoints is down for every node, and no reason to leave this one on its load balancer.
  const live = cluster?.listed.value && cluster.members.filter(({ isListed }) => isListed);
  const obstacles = describeResults([...ports, live ? judgeReplicas(live) : replicas, ...certificates], "failed");
  const doubts = describeResults([replicas, runCheck(routeCheck, inspection)], "failed", "todo");
  return { obstacles, warnings: doubts.filter((doubt) => !obstacles.includes(doubt)) };
}

function warnOfUnreadyPods({ cluster }: Inspection, actions: readonly NodeAction[]): string[] {
  const version = cluster?.nodeObject.value?.status?.nodeInfo?.kubeletVersion ?? "";
  const probed =
    cluster?.pods.value?.filter(({ spec }) => spec.containers.some(({ readinessProbe }) => readinessProbe)) ?? [];
  const isAffected = Number(version.split(".")[1]) < KEEPS_READINESS_FROM && probed.length > 0;
  return isAffected && RESTART_KUBELET.every((action) => actions.includes(action))
    ? [
        `when kubelet ${version} restarts, ${countOf(probed.length, "pod")} with a readiness probe will leave their Services until the next probe passes; kubectl drain avoids that`,
      ]
    : [];
}

/** After `revert cluster`, this is where a node goes that joined through its balancer. */
function publishedServer({ node, cluster }: Inspection): string | undefined {
  const { controlPlaneEndpoint } = configurationIn(cluster?.kubeadm.value);
  const endpoint = controlPlaneEndpoint ? parseAddress(controlPlaneEndpoint) : undefined;
  const isElsewhere =
    endpoint && destinationOf(endpoint, { listeners: listenersOf(node), ownApiservers: [] }) === "elsewhere";
  return isElsewhere ? `https://${formatEndpoint(endpoint)}` : undefined;
}
