// Plans `adopt cluster` and `revert cluster`. Each is a desired state for the one planner.
import { CONTROL_PLANE_LABEL } from "../../api/labels.js";
import { chooseListener, destinationOf } from "../../balancer/destination.js";
import { isOnSchedule } from "../../balancer/report/report.js";
import { BALANCER_SETTINGS } from "../../balancer/settings.js";
import { distinctEndpoints, type Endpoint, formatEndpoint, isLoopback, parseServer } from "../../base/address.js";
import { groupBy } from "../../base/collections.js";
import { ConfigError } from "../../base/errors.js";
import { listSome } from "../../base/text.js";
import { describeResults } from "../../check/check.js";
import { judgeCertificates } from "../../check/cluster/certificates.js";
import { judgeReplicas } from "../../check/cluster/replicas.js";
import { valueOf } from "../../api/reading.js";
import { kubeProxyRoute, membersLacking } from "../../inspect/cluster/cluster.js";
import { configurationIn, parseAddress, serverIn } from "../../inspect/cluster/config-maps.js";
import { type ApiAddresses, type ClusterNode, deadNodesOf, KUBE_PROXY } from "../../inspect/cluster/installation.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import type { ChangePlan } from "../plan.js";
import type { ClusterPorts } from "./actions.js";
import { type ClusterState, type DesiredCluster, planDifference } from "./difference.js";
import { MAX_NAMES } from "./remaining.js";

type AddressPlace = keyof ApiAddresses;

/** With `isPreview`, the plan also has what must wait for new certificates. */
export function planClusterAdoption(
  cluster: ClusterState,
  proxy: Exclude<DesiredCluster["proxy"], string>,
  isPreview: boolean,
  controller?: DesiredCluster["controller"],
): ChangePlan<ClusterPorts> {
  const listener = listenerOf(cluster);
  const { elsewhere } = sortAddresses(cluster);
  const clusterIp = { host: valueOf(cluster.clusterIp), port: HTTPS_PORT };
  const isJoinMoving = "controlPlaneEndpoint" in elsewhere || "clusterInfo" in elsewhere;
  // A joining node cannot set tls-server-name, so it needs the listener's address in every certificate.
  const lacking = isJoinMoving || cluster.kubeadm.value ? membersLacking(cluster, listener.host) : [];
  const moving = placesIn(elsewhere).filter((place) => place === "kubeProxy" || lacking.length === 0 || isPreview);
  // kubeadm puts `controlPlaneEndpoint` in every certificate by itself, so the old one would be missing from all later ones.
  const old = elsewhere.controlPlaneEndpoint ? [parseAddress(elsewhere.controlPlaneEndpoint).host] : [];
  const plan = planDifference(cluster, {
    addresses: Object.fromEntries(
      moving.map((place) => [place, spell(place, place === "kubeProxy" ? clusterIp : listener)]),
    ),
    record: { ...cluster.installation.record, ...elsewhere },
    certSANs: isJoinMoving || lacking.length > 0 ? [...new Set([...old, listener.host])] : [],
    proxy,
    controller,
  });
  const obstacles = [
    ...describeResults([judgeReplicas(cluster.members), judgeCertificates(cluster, listener.host)], "failed"),
    ...findCutOffNodes(cluster, listener, "kubeProxy" in elsewhere),
    ...(isJoinMoving ? findMissingApiservers(cluster) : []),
  ];
  const [key = "", value] = proxy?.label ?? [];
  const isCanaryEmpty = proxy?.label && !cluster.installation.nodes.some(({ labels }) => labels[key] === value);
  const where = proxy?.label ? `each node with ${proxy.label.join("=")}` : "each node";
  return {
    ...plan,
    warnings: [
      ...(plan.warnings ?? []),
      ...(isCanaryEmpty
        ? [`no Node has the label ${key}=${value}, so the proxy will run nowhere until one gets it`]
        : []),
    ],
    obstacles: proxy || placesIn(elsewhere).length > 0 ? obstacles : [],
    instructions: lacking.map(({ name }) => ({
      where: name,
      command: "kubemoor adopt node",
      purpose: `put ${listener.host} in its apiserver's certificate`,
    })),
    notes: [
      ...(proxy ? [`Run kubemoor cleanup kube-proxy on ${where}, to remove kube-proxy's stale rules.`] : []),
      ...(proxy?.label
        ? ["kubeadm upgrade leaves kube-proxy at its present version until you run kubemoor revert cluster."]
        : []),
    ],
  };
}

/** Gives the address that each place on the balancer goes back to. `server` is --server. */
export function addressesToRestore(cluster: ClusterState, server: Endpoint | undefined): ApiAddresses {
  refuseWhileAddressIsHeld(cluster);
  const { record = {} } = cluster.installation;
  const fallback = server ?? endpointsIn(record)[0];
  return Object.fromEntries(
    placesIn(sortAddresses(cluster).onBalancer).map((place) => {
      if (!fallback)
        throw new ConfigError("no earlier address of this cluster is recorded; give the load balancer's with --server");
      return [place, (server ? undefined : record[place]) ?? spell(place, fallback)];
    }),
  );
}

export function planClusterReversion(cluster: ClusterState, addresses: ApiAddresses): ChangePlan<ClusterPorts> {
  const plan = planDifference(cluster, { addresses, record: undefined, certSANs: [], proxy: KUBE_PROXY });
  const names = cluster.installation.nodes.filter(({ report }) => report).map(({ name }) => name);
  const dead = deadNodesOf(cluster.installation);
  return {
    ...plan,
    warnings: [
      ...(plan.warnings ?? []),
      ...(dead.length > 0 ? [`${listSome(dead, MAX_NAMES)} is not alive, and is not waited for`] : []),
    ],
    notes: [
      ...(plan.notes ?? []),
      ...(names.length > 0 ? [`Run kubemoor revert node on ${listSome(names, MAX_NAMES)}.`] : []),
    ],
  };
}

/** A cluster may have used one replica's own address, or a proxy on each node. A search for those would find too much. */
export function loadBalancerHosts(cluster: ClusterState): string[] {
  const hosts = endpointsIn({ ...cluster.installation.record, ...sortAddresses(cluster).elsewhere }).map(
    ({ host }) => host,
  );
  const isReplica = (host: string): boolean => cluster.members.some(({ client }) => client.endpoint.host === host);
  return [...new Set(hosts)].filter((host) => !isReplica(host) && !isLoopback(host));
}

export function endpointsIn(addresses: ApiAddresses): Endpoint[] {
  return distinctEndpoints(Object.values(addresses).flatMap((address) => (address ? [parseAddress(address)] : [])));
}

/** Most nodes' balancers listen here. It is on loopback, since it must mean the same on every node. */
function listenerOf({ installation }: ClusterState): Endpoint {
  const { kind, default: usual } = BALANCER_SETTINGS.listen;
  const reported = installation.nodes.flatMap(({ report }) => report?.listener ?? []);
  const [commonest = usual] = groupBy(reported, (each) => each).toSorted((a, b) => b.length - a.length)[0] ?? [];
  const { host, port } = chooseListener(kind.parse([commonest], "."));
  return { host: isLoopback(host) ? host : "127.0.0.1", port };
}

/** Sorts the three places that hold the API's address. One that the cluster lacks is in neither list. */
function sortAddresses(cluster: ClusterState): Record<"elsewhere" | "onBalancer", ApiAddresses> {
  const listeners = [listenerOf(cluster)];
  const [kubeadm, clusterInfo, kubeProxy] = [cluster.kubeadm, cluster.clusterInfo, cluster.kubeProxy].map(
    ({ value, unknown }) => {
      if (unknown !== undefined) throw new Error(`${unknown}; give an administrator's kubeconfig with --kubeconfig`);
      return value;
    },
  );
  const present = {
    controlPlaneEndpoint: kubeadm ? (configurationIn(kubeadm).controlPlaneEndpoint ?? "") : undefined,
    clusterInfo: serverIn(clusterInfo),
    kubeProxy: serverIn(kubeProxy),
  };
  const isOnBalancer = (place: AddressPlace, address: string): boolean =>
    place === "kubeProxy"
      ? kubeProxyRoute(cluster, listeners) !== "elsewhere"
      : address !== "" && destinationOf(parseAddress(address), { listeners, ownApiservers: [] }) === "balancer";
  const sorted = { elsewhere: {} as ApiAddresses, onBalancer: {} as ApiAddresses };
  for (const place of placesIn(present)) {
    const address = present[place] ?? "";
    sorted[isOnBalancer(place, address) ? "onBalancer" : "elsewhere"][place] = address;
  }
  return sorted;
}

function findCutOffNodes(
  { installation, observedAt }: ClusterState,
  listener: Endpoint,
  needsClusterIp: boolean,
): string[] {
  const causeFor = ({ isAlive, report }: ClusterNode): string | undefined => {
    if (!isAlive)
      return "the kubelet is silent or not Ready. If the machine is gone, delete its Node. Otherwise run kubemoor status";
    // A kubelet that renews its Lease through the balancer shows that it works now, which no report can.
    const isProven = report?.kubelet === "balancer";
    if (!report || !(isProven || isOnSchedule(report, observedAt)))
      return "no balancer reports from there. Run kubemoor adopt node";
    if (!isProven && report.healthy === 0) return "the balancer reaches no apiserver. Run kubemoor status";
    if (formatEndpoint(chooseListener([parseServer(report.listener ?? "none")])) !== formatEndpoint(listener))
      return `the balancer is not on ${formatEndpoint(listener)}. Run kubemoor adopt node --listen ${formatEndpoint(listener)}`;
    return needsClusterIp && !report.serviceIp
      ? "the balancer does not serve the kubernetes ClusterIP. Run kubemoor check"
      : undefined;
  };
  const cutOff = installation.nodes
    .flatMap((node) => ({ name: node.name, cause: causeFor(node) ?? "" }))
    .filter(({ cause }) => cause);
  return groupBy(cutOff, ({ cause }) => cause).map(
    (same) =>
      `${listSome(
        same.map(({ name }) => name),
        MAX_NAMES,
      )} would be cut off: ${same[0].cause} there.`,
  );
}

/** An apiserver that is down leaves the endpoints, and would come back with a certificate that no joining node accepts. */
function findMissingApiservers({ installation, members }: ClusterState): string[] {
  const expected = installation.nodes.filter(({ labels }) => CONTROL_PLANE_LABEL in labels).map(({ name }) => name);
  if (members.length >= expected.length) return [];
  const missing = expected.filter((name) => !members.some((member) => member.name === name));
  return [
    `no apiserver answers for ${listSome(missing, MAX_NAMES)}, so its certificate is not known. Start it, or if it is gone for good, delete its Node.`,
  ];
}

/** The old address would seem to answer, until the nodes that serve it were reverted too. */
function refuseWhileAddressIsHeld({ installation: { virtualAddress, nodes } }: ClusterState): void {
  const record = valueOf(virtualAddress);
  const holders = nodes.filter(({ name, isAlive }) => isAlive && record?.holders.has(name)).map(({ name }) => name);
  if (holders.length > 0)
    throw new Error(
      `${holders.join(", ")} can still hold the virtual address. Run kubemoor adopt node --virtual-address off there, and give that address back to the load balancer`,
    );
}

function placesIn(addresses: Partial<Record<AddressPlace, string | undefined>>): AddressPlace[] {
  return (Object.keys(addresses) as AddressPlace[]).filter((place) => addresses[place] !== undefined);
}

function spell(place: AddressPlace, endpoint: Endpoint): string {
  return `${place === "controlPlaneEndpoint" ? "" : "https://"}${formatEndpoint(endpoint)}`;
}
