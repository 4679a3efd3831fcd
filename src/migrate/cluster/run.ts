// Runs `kubemoor adopt cluster` and `kubemoor revert cluster`. Each is a list of the steps in this folder.
import { BALANCER_SETTINGS } from "../../balancer/settings.js";
import { distinctEndpoints, type Endpoint, formatEndpoint, isLoopback, parseServer } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { listSome } from "../../base/text.js";
import { judgeCertificates } from "../../check/cluster/certificates.js";
import { judgeClusterInfo } from "../../check/cluster/cluster-info.js";
import {
  CLUSTER_INFO,
  configurationIn,
  KUBE_PROXY_KUBECONFIG,
  KUBEADM_CONFIG,
  serverIn,
} from "../../check/cluster/config-maps.js";
import { judgeControlPlaneEndpoint } from "../../check/cluster/control-plane-endpoint.js";
import { kubeProxyRoute } from "../../check/cluster/kube-proxy.js";
import { judgeReplicas } from "../../check/cluster/replicas.js";
import { type FleetNode, listFleet } from "../../check/fleet.js";
import { gatherClusterInputs } from "../../check/inputs.js";
import type { Session } from "../../kube/session.js";
import { type Context, HTTPS_PORT } from "../../kubeconfig/load.js";
import { MemberLister } from "../../replicas/observe/members.js";
import { kubernetesServiceIn } from "../../replicas/observe/shared-objects.js";
import { chooseListener, testOldServer } from "../kubeconfig.js";
import { type Narrator, obstaclesIn, Procedure, type ProcedureOptions, type ProcedureResult } from "../procedure.js";
import { type ClusterContext, requireReadable } from "./context.js";
import { addCertificateNames, certificatesToReissue, setClusterInfo, setControlPlaneEndpoint } from "./endpoint.js";
import { pointKubeProxy } from "./kube-proxy.js";
import { deleteObjects, installObjects } from "./objects.js";
import { deleteRecord, type OldAddresses, readRecord, writeRecord } from "./record.js";
import { describeRemainingUsers, MAX_NAMES } from "./remaining.js";
import {
  installProxy,
  type ProxyChoice,
  restoreKubeProxy,
  setKubeadmProxyDisabled,
  withdrawKubeProxy,
} from "./service-proxy.js";

type AddressPlace = keyof OldAddresses;

export async function adoptCluster(
  session: Session,
  proxy: ProxyChoice | undefined,
  options: ProcedureOptions,
): Promise<ProcedureResult> {
  const procedure = new Procedure(options);
  const cluster = await observeCluster(session, options.narrator);
  const { api, inputs, listener } = cluster;
  const { elsewhere } = await readAddresses(cluster);
  if (proxy || Object.keys(elsewhere).length > 0)
    procedure.refuseFor([
      ...obstaclesIn(judgeReplicas(inputs), judgeCertificates(inputs)),
      ...findCutOffNodes(cluster, elsewhere.kubeProxy !== undefined),
    ]);

  const ifElsewhere = (place: AddressPlace, address: string): string | undefined =>
    place in elsewhere ? address : undefined;
  const clusterIp = { host: kubernetesServiceIn(inputs.services)?.spec?.clusterIP ?? "", port: HTTPS_PORT };
  if (!clusterIp.host)
    throw new Error(`Service default/kubernetes cannot be read: ${inputs.services.unknown ?? "it does not exist"}`);
  const reissues =
    "controlPlaneEndpoint" in elsewhere || "clusterInfo" in elsewhere ? certificatesToReissue(cluster) : [];
  const endpointSteps = [
    setControlPlaneEndpoint(cluster, ifElsewhere("controlPlaneEndpoint", formatEndpoint(listener))),
    setClusterInfo(cluster, ifElsewhere("clusterInfo", urlOf(listener))),
  ];
  await procedure.run(
    [
      installObjects(cluster),
      writeRecord(api, elsewhere),
      pointKubeProxy(cluster, ifElsewhere("kubeProxy", urlOf(clusterIp))),
      ...(proxy
        ? [
            installProxy(cluster, proxy),
            withdrawKubeProxy(cluster, proxy),
            setKubeadmProxyDisabled(cluster, !proxy.label),
          ]
        : []),
      addCertificateNames(cluster),
      async () => reissues,
      // A dry run shows the whole plan, and so also what follows the new certificates.
      ...(reissues.length === 0 || options.dryRun ? endpointSteps : []),
    ],
    null,
  );

  const cleanup = `Run kubemoor cleanup kube-proxy on each node${proxy?.label ? ` with ${proxy.label.join("=")}` : ""}, to remove kube-proxy's stale rules.`;
  const hosts = loadBalancerHosts(cluster, { ...(await readRecord(api)), ...elsewhere });
  return procedure.result([
    ...(proxy ? [cleanup] : []),
    ...(reissues.length === 0 ? await describeRemainingUsers(cluster, hosts) : []),
  ]);
}

/** `context` is the session's, for its CA and credentials. `server` is --server. */
export async function revertCluster(
  session: Session,
  context: Context,
  server: Endpoint | undefined,
  options: ProcedureOptions,
): Promise<ProcedureResult> {
  const procedure = new Procedure(options);
  const cluster = await observeCluster(session, options.narrator);
  const [{ onBalancer }, recorded = {}] = [await readAddresses(cluster), await readRecord(cluster.api)];
  const fallback = server ?? endpointsIn(recorded)[0];
  const targets: OldAddresses = {};
  for (const place of onBalancer) {
    if (!fallback)
      throw new ConfigError("no earlier address of this cluster is recorded; give the load balancer's with --server");
    const spelled = place === "controlPlaneEndpoint" ? formatEndpoint(fallback) : urlOf(fallback);
    targets[place] = server ? spelled : (recorded[place] ?? spelled);
  }
  // kube-proxy and new nodes verify the certificate against the address itself.
  for (const target of endpointsIn(targets))
    await testOldServer({ ...context, server: target, tlsServerName: undefined }, true);

  await procedure.run(
    [
      setClusterInfo(cluster, targets.clusterInfo),
      setControlPlaneEndpoint(cluster, targets.controlPlaneEndpoint),
      pointKubeProxy(cluster, targets.kubeProxy),
      restoreKubeProxy(cluster),
    ],
    null,
  );
  if (procedure.result([]).isComplete) await procedure.run([deleteObjects(cluster), deleteRecord(cluster.api)], null);
  const names = cluster.fleet.filter(({ report }) => report).map(({ name }) => name);
  return procedure.result(names.length > 0 ? [`Run kubemoor revert node on ${listSome(names, MAX_NAMES)}.`] : []);
}

async function observeCluster(session: Session, narrator: Narrator): Promise<ClusterContext> {
  const lister = new MemberLister(session);
  const [inputs, fleet] = await Promise.all([gatherClusterInputs(session, lister, []), listFleet(session)]).finally(
    () => lister.close(),
  );
  const { kind, default: usual } = BALANCER_SETTINGS.listen;
  const listener = chooseListener(
    kind.parse([fleet.find(({ report }) => report?.listener)?.report?.listener ?? usual], "."),
  );
  return { api: session.api, inputs, fleet, listener, narrator };
}

/** Sorts the three places that hold the API's address by what `check` says of them. */
async function readAddresses({
  api,
  inputs,
  listener,
}: ClusterContext): Promise<{ elsewhere: OldAddresses; onBalancer: AddressPlace[] }> {
  const config = await requireReadable(api, KUBEADM_CONFIG);
  const info = await requireReadable(api, CLUSTER_INFO);
  const kubeconfig = await requireReadable(api, KUBE_PROXY_KUBECONFIG);
  const route = kubeconfig && kubeProxyRoute(kubeconfig, inputs, [listener]);
  const places = [
    [
      "controlPlaneEndpoint",
      judgeControlPlaneEndpoint(config).state,
      config && configurationIn(config).controlPlaneEndpoint,
    ],
    ["clusterInfo", judgeClusterInfo(info).state, info && serverIn(info)],
    ["kubeProxy", route && (route.through === "elsewhere" ? "todo" : "ok"), route?.server],
  ] as const;
  return {
    elsewhere: Object.fromEntries(
      places.flatMap(([place, state, address]) => (state === "todo" ? [[place, address ?? ""]] : [])),
    ),
    onBalancer: places.flatMap(([place, state]) => (state === "ok" ? [place] : [])),
  };
}

function findCutOffNodes({ fleet, listener }: ClusterContext, needsClusterIp: boolean): string[] {
  const causeFor = ({ report, overdue }: FleetNode): string | undefined => {
    if (!report || overdue) return "no balancer reports from there. Run kubemoor adopt node";
    if (report.healthy === 0) return "the balancer reaches no apiserver. Run kubemoor status";
    if (parseServer(report.listener ?? "none").port !== listener.port)
      return `the balancer is not on port ${listener.port}, as the others are. Run kubemoor adopt node --listen ${formatEndpoint(listener)}`;
    return needsClusterIp && !report.serviceIp
      ? "the balancer does not serve the kubernetes ClusterIP. Run kubemoor check"
      : undefined;
  };
  return [...new Set(fleet.flatMap((node) => causeFor(node) ?? []))].map((cause) => {
    const names = fleet.filter((node) => causeFor(node) === cause).map(({ name }) => name);
    return `${listSome(names, MAX_NAMES)} would be cut off: ${cause} there.`;
  });
}

function endpointsIn({ controlPlaneEndpoint, clusterInfo, kubeProxy }: OldAddresses): Endpoint[] {
  const urls = [clusterInfo, kubeProxy].flatMap((url) => (url ? [parseServer(url, HTTPS_PORT)] : []));
  return distinctEndpoints([...(controlPlaneEndpoint ? [parseServer(controlPlaneEndpoint)] : []), ...urls]);
}

/** A cluster may have used one replica's own address, or a proxy on each node. A search for those would find too much. */
function loadBalancerHosts({ inputs }: ClusterContext, addresses: OldAddresses): string[] {
  const isReplica = (host: string): boolean =>
    inputs.memberList.members.some(({ client }) => client.endpoint.host === host);
  return [...new Set(endpointsIn(addresses).map(({ host }) => host))].filter(
    (host) => !isReplica(host) && !isLoopback(host),
  );
}

function urlOf(endpoint: Endpoint): string {
  return `https://${formatEndpoint(endpoint)}`;
}
