// Reads a node once, for `check`, `adopt` and `revert`. It gives facts, and no verdicts.
import { isIP } from "node:net";
import { dirname, join } from "node:path";
import { type Reading, readingOf } from "../../api/reading.js";
import { STATE_FORMAT, stateFileIn } from "../../apiservers/discovery/state-file.js";
import { type Destination, destinationOf } from "../../balancer/destination.js";
import { type BalancerSettings, NODE_CONFIG_PATH } from "../../balancer/settings.js";
import { BALANCER_STATUS, type BalancerStatus } from "../../balancer/status.js";
import { type Endpoint, parseServer } from "../../base/address.js";
import type { DaemonState } from "../../daemon/admin-client.js";
import { KEEPALIVED_UNIT } from "../../deploy/keepalived.js";
import {
  BALANCER_UNITS,
  KUBELET_UNIT,
  PREVIOUS_RELEASE,
  SERVICE_UNIT,
  SHUTDOWN_UNIT,
  UNITS_DIR,
} from "../../deploy/units.js";
import type { Link } from "../../kernel/links.js";
import type { TableName } from "../../kernel/nftables/tables.js";
import type { RunningProgram } from "../../kernel/processes.js";
import type { ListeningSocket } from "../../kernel/sockets.js";
import { type UnitState, WAITING_UNIT } from "../../kernel/systemd/systemctl.js";
import type { ProxySettings } from "../../proxy/settings/settings.js";
import { PROXY_STATUS, type ProxyStatus } from "../../proxy/status.js";
import type { Host } from "../host.js";
import { ObservedFiles } from "./files.js";
import { type NodeKubeconfig, type NodeKubeconfigs, observeKubeconfigs } from "./kubeconfigs.js";

const PACKAGED_SERVICES = ["/usr/lib", "/lib"].map((dir) => `${dir}/systemd/system/${SERVICE_UNIT}`);
const ADVERTISED = /kubeadm\.kubernetes\.io\/kube-apiserver\.advertise-address\.endpoint: ['"]?([^\s'"]+)/;

export const [APISERVER, ETCD] = ["kube-apiserver", "etcd"];

/** The controller manager and the scheduler read their kubeconfig only at start. */
const STATIC_PODS = {
  "controller-manager.conf": "kube-controller-manager",
  "scheduler.conf": "kube-scheduler",
} as const;

export interface NodeSettings {
  /** Both folders are absolute. */
  readonly kubernetesDir: string;
  readonly cniConfDir: string;
  readonly balancer: BalancerSettings;
  /** `configError` says why the config file cannot be used, and `balancer` then has the defaults. */
  readonly configError?: string | undefined;
  readonly proxy: Pick<ProxySettings, "nodeName" | "proxyAdminListen" | "healthzBindAddress" | "metricsBindAddress">;
}

/** The apiserver on this node, as kubeadm's static pod describes it. */
export interface OwnApiserver {
  readonly advertised: Endpoint;
  readonly certPath: string;
  readonly keyPath: string;
  /** The CA is there. */
  readonly pkiDir: string;
  readonly etcd: EtcdAccess;
}

export interface EtcdAccess {
  /** Each server is a URL. */
  readonly servers: readonly string[];
  readonly caPath: string | undefined;
  readonly certPath: string | undefined;
  readonly keyPath: string | undefined;
}

export interface ObservedNode {
  readonly settings: NodeSettings;
  /** The time is in milliseconds since 1970. */
  readonly observedAt: number;
  readonly kubeletConf: string;
  readonly hasJoined: boolean;
  readonly files: ObservedFiles;
  readonly kubeconfigs: NodeKubeconfigs;
  readonly apiserver: OwnApiserver | undefined;
  /** A package has the balancer's units. */
  readonly isPackaged: boolean;
  readonly hasKeepalived: boolean;
  /** A unit that names the program without a folder would find it. */
  readonly hasKubemoor: boolean;
  readonly balancer: DaemonState<BalancerStatus>;
  readonly proxy: DaemonState<ProxyStatus>;
  readonly tables: Reading<readonly TableName[]>;
  readonly links: Reading<readonly Link[]>;
  readonly sockets: Reading<readonly ListeningSocket[]>;
  unit(name: string): UnitState;
  programs(name: string): readonly RunningProgram[];
}

export async function observeNode(host: Host, settings: NodeSettings): Promise<ObservedNode> {
  const { kubernetesDir, cniConfDir } = settings;
  const files = new ObservedFiles();
  await Promise.all([
    files.addFolder(host, kubernetesDir, /\.conf$/),
    files.addFolder(host, join(kubernetesDir, "manifests"), /^kube-apiserver\.yaml$/),
    files.addFolder(host, cniConfDir, /./),
    files.addFolder(host, dirname(NODE_CONFIG_PATH), /\.(yaml|conf)$/),
    files.addFolder(host, settings.balancer.stateDir, /\.json$/),
    files.addFolder(host, UNITS_DIR, /^kubemoor-.*\.(service|socket)$/),
    ...BALANCER_UNITS.map((unit) => files.addFolder(host, `${UNITS_DIR}/${unit}.d`, /kubemoor/)),
    ...[...PACKAGED_SERVICES, PREVIOUS_RELEASE].map((path) => files.add(host, path)),
  ]);
  const apiserver = readApiserver(files, kubernetesDir);
  if (apiserver)
    await Promise.all([files.add(host, apiserver.certPath), files.addFolder(host, apiserver.pkiDir, /^$/)]);

  const unitNames = [...BALANCER_UNITS, KUBELET_UNIT, KEEPALIVED_UNIT, SHUTDOWN_UNIT, WAITING_UNIT];
  const units = await Promise.all(unitNames.map((name) => host.unit(name)));
  const programs = new Map(
    [...Object.values(STATIC_PODS), "kube-proxy", APISERVER].map((name) => [name, host.programs(name)]),
  );
  // The daemons come after their units. One that answers although its unit was stopped then runs outside systemd.
  const [balancer, proxy, kubeconfigs, tables, links, sockets] = await Promise.all([
    host.daemon(BALANCER_STATUS, settings.balancer.adminListen),
    host.daemon(PROXY_STATUS, settings.proxy.proxyAdminListen),
    observeKubeconfigs(host, files, kubernetesDir),
    readingOf(host.tables()),
    readingOf(host.links()),
    readingOf(host.sockets()),
  ]);
  const kubeletConf = join(kubernetesDir, "kubelet.conf");
  return {
    ...{ settings, kubeletConf, files, kubeconfigs, apiserver, balancer, proxy, tables, links, sockets },
    observedAt: Date.now(),
    hasJoined: files.has(kubeletConf),
    isPackaged: PACKAGED_SERVICES.some((path) => files.has(path)),
    hasKeepalived: host.isInstalled("keepalived"),
    hasKubemoor: host.isInstalled("kubemoor"),
    unit: (name) => units[unitNames.indexOf(name)] as UnitState,
    programs: (name) => programs.get(name) ?? [],
  };
}

function readApiserver(files: ObservedFiles, kubernetesDir: string): OwnApiserver | undefined {
  const manifest = files.textsUnder(join(kubernetesDir, "manifests"))[0]?.[1] ?? "";
  const address = ADVERTISED.exec(manifest)?.[1];
  const valueOf = (flag: string): string | undefined =>
    new RegExp(`^[^#\\n]*${flag}=([^\\s'"]+)`, "m").exec(manifest)?.[1];
  const pathIn = (flag: string, usual: string): string => valueOf(flag) ?? join(kubernetesDir, "pki", usual);
  if (address === undefined) return undefined;
  return {
    advertised: parseServer(address),
    certPath: pathIn("--tls-cert-file", "apiserver.crt"),
    keyPath: pathIn("--tls-private-key-file", "apiserver.key"),
    pkiDir: dirname(pathIn("--service-account-key-file", "sa.pub")),
    etcd: {
      servers:
        valueOf("--etcd-servers")
          ?.split(",")
          .filter((url) => URL.canParse(url)) ?? [],
      caPath: valueOf("--etcd-cafile"),
      certPath: valueOf("--etcd-certfile"),
      keyPath: valueOf("--etcd-keyfile"),
    },
  };
}

export function listenersOf({ settings, balancer }: ObservedNode): Endpoint[] {
  return [...settings.balancer.listen, ...(balancer.status?.listen.map((each) => parseServer(each)) ?? [])];
}

/** Without kubeadm's static pod, an apiserver is known by its socket, at those of this node's addresses that are `listed`. */
export function ownApiserversOf(node: ObservedNode, listed: readonly Endpoint[] | undefined): Endpoint[] {
  if (node.apiserver) return [node.apiserver.advertised];
  const ips = node.links.value?.flatMap(({ addresses }) => addresses.map(({ ip }) => ip)) ?? [];
  const hosts = ["127.0.0.1", ...ips.filter((ip) => listed?.some(({ host }) => host === ip) ?? true)];
  const sockets = node.sockets.value?.filter(({ programs }) => programs.includes(APISERVER)) ?? [];
  return sockets.flatMap(({ port }) => hosts.map((host) => ({ host, port })));
}

export function pointsAt(
  node: ObservedNode,
  { server, ips }: NodeKubeconfig,
  listed?: readonly Endpoint[],
): Destination {
  return destinationOf(server, { listeners: listenersOf(node), ownApiservers: ownApiserversOf(node, listed) }, ips);
}

/** Gives the replicas that this node's balancer knows, or knew when it last ran. */
export function rememberedReplicas({
  balancer,
  files,
  settings,
}: ObservedNode): { endpoint: Endpoint; name?: string }[] {
  const named = (endpoint: Endpoint, name?: string): { endpoint: Endpoint; name?: string } =>
    name === undefined || isIP(name) ? { endpoint } : { endpoint, name };
  if (balancer.status)
    return balancer.status.replicas
      .filter(({ learnedFrom }) => learnedFrom.includes("endpoints") || learnedFrom.includes("memory"))
      .filter(({ fallback }) => !fallback)
      .map(({ address, name }) => named(parseServer(address), name));
  const [, text = ""] = files.textsUnder().find(([path]) => path === stateFileIn(settings.balancer.stateDir)) ?? [];
  return STATE_FORMAT.readJson(text).value?.replicas.map(({ ip, port, name }) => named({ host: ip, port }, name)) ?? [];
}

/** Gives the programs that have read this kubeconfig when they started. Only a static pod has a `pid`. */
export function readersOf(node: ObservedNode, path: string): { name: string; startedAt: number; pid?: number }[] {
  const { startedAt } = node.unit(KUBELET_UNIT);
  if (path === node.kubeletConf) return startedAt === undefined ? [] : [{ name: "the kubelet", startedAt }];
  const [, name] = Object.entries(STATIC_PODS).find(([file]) => join(node.settings.kubernetesDir, file) === path) ?? [];
  return name ? node.programs(name).map((program) => ({ name, ...program })) : [];
}

export function isControlPlane(node: ObservedNode): boolean {
  return node.hasJoined && ownApiserversOf(node, undefined).length > 0;
}
