// A node in memory, behind the port that `adopt` and `revert` use: its files, systemd, a kubelet, and a cluster to reach.
import { basename, dirname } from "node:path";
import { parse, stringify } from "yaml";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS, NODE_CONFIG_PATH } from "../../src/balancer/settings.js";
import { formatEndpoint, parseServer } from "../../src/base/address.js";
import { VERSION } from "../../src/base/version.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { resolveSettings } from "../../src/config/settings.js";
import { KEEPALIVED_UNIT } from "../../src/deploy/keepalived.js";
import { KUBELET_UNIT, SERVICE_UNIT, SHUTDOWN_UNIT, SOCKET_UNIT } from "../../src/deploy/units.js";
import { parseVirtualAddress } from "../../src/inspect/cluster/virtual-address.js";
import type { Host } from "../../src/inspect/host.js";
import type { Inspection } from "../../src/inspect/inspection.js";
import { observeNode } from "../../src/inspect/node/node.js";
import { type TableName, TABLES } from "../../src/kernel/nftables/tables.js";
import type { NodeApi, NodePorts } from "../../src/migrate/node/actions.js";
import { type AdoptionFlags, planAdoption, planReturn, planReversion } from "../../src/migrate/node/plans.js";
import { carryOut, type ChangePlan } from "../../src/migrate/plan.js";

export const LOAD_BALANCER = "https://api.example.com:6443";
export const KUBELET_CONF = "/etc/kubernetes/kubelet.conf";
export const NGINX = "/etc/kubernetes/manifests/nginx-proxy.yml";
const REPLICAS = ["10.0.0.11", "10.0.0.12", "10.0.0.13"];

export function kubeconfig(server: string, authority = "ours") {
  const pem = `-----BEGIN CERTIFICATE-----\n${authority}\n-----END CERTIFICATE-----\n`;
  const cluster = { "certificate-authority-data": btoa(pem), server };
  const contexts = [{ name: "c", context: { cluster: "c" } }];
  return stringify(
    { clusters: [{ cluster, name: "c" }], contexts, "current-context": "c" },
    { indentSeq: false, lineWidth: 0 },
  );
}

export function apiserverManifest(ip: string, pkiDir = "/etc/kubernetes/pki") {
  return `kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint: ${ip}:6443
- --tls-cert-file=${pkiDir}/apiserver.crt\n- --tls-private-key-file=${pkiDir}/apiserver.key\n- --service-account-key-file=${pkiDir}/sa.pub\n`;
}

/** What the nodes of one cluster share. */
export class ClusterModel {
  virtualAddress: Record<string, string> | undefined;
  /** It replaces facts that `inspect` would give. */
  facts: object = {};
}

export class NodeModel {
  readonly files = new Map<string, { text: string; changedAt: number }>();
  readonly symlinks = new Map<string, string>();
  /** Other machines have these addresses. */
  readonly neighbours = new Set<string>();
  readonly tables = new Set<TableName>();
  readonly enabled = new Set([KUBELET_UNIT]);
  readonly written = new Set<string>();
  readonly output: string[] = [];
  /** Each running program has the time of its start, and the text that it then read. */
  readonly running = new Map<string, { startedAt: number; read: string }>();
  annotations: Record<string, string> = {};
  fault: "balancer" | "kubelet" | "load balancer" | "keepalived" | undefined;
  /** The command is killed in place of this many more changes. */
  changesUntilKilled = Infinity;
  caller: string | undefined;
  private now = Date.now() - 60_000;
  private loadedUnits = "";
  private waitingForPort = false;

  constructor(
    files: Record<string, string>,
    readonly name = "worker-1",
    readonly ip = "10.0.0.21",
    readonly cluster = new ClusterModel(),
  ) {
    for (const [path, text] of Object.entries(files)) this.put(path, text);
    this.loadedUnits = this.unitTexts();
    for (const program of [KUBELET_UNIT, "kube-scheduler"]) this.start(program);
  }

  text(path: string) {
    return this.files.get(path)?.text;
  }

  put(path: string, text: string) {
    this.files.set(path, { text, changedAt: ++this.now });
  }

  /** Gives all that a revert must restore. */
  get state() {
    const reads = [...this.running].map(([name, { read }]) => [name, read]);
    return {
      files: Object.fromEntries([...this.files].map(([path, { text }]) => [path, text])),
      ...{ running: Object.fromEntries(reads), enabled: new Set(this.enabled), tables: new Set(this.tables) },
      isReloaded: this.loadedUnits === this.unitTexts(),
      isAnnotated: Object.keys(this.annotations).length > 0,
    };
  }

  get isKubeletConnected() {
    const server = this.running.get(KUBELET_UNIT)?.read ?? "";
    return (
      this.reaches(server) &&
      !(this.fault === "kubelet" && this.listen.includes(server.replace("localhost", "127.0.0.1")))
    );
  }

  adopt(flags: AdoptionFlags = {}) {
    return this.run((inspection) => planAdoption(inspection, flags));
  }

  revert() {
    return this.run((inspection) => planReversion(inspection, undefined));
  }

  async inspect() {
    const node = await observeNode(this.host, this.settings());
    const { virtualAddress, facts } = this.cluster;
    const members = REPLICAS.map((host, index) => ({
      ...{ name: `cp-${index + 1}`, address: `${host}:6443`, state: "ready", isListed: true },
      client: { endpoint: { host, port: 6443 } },
    }));
    const cluster = {
      ...{
        members,
        listed: { value: members.map(({ client }) => client.endpoint) },
        clusterIp: { value: "10.96.0.1" },
      },
      ...{ kubeadm: { value: null }, kubeProxy: { value: null }, clusterInfo: { value: null }, pods: { value: [] } },
      nodeName: this.name,
      nodeObject: { value: { metadata: { annotations: this.annotations } } },
      leaseRenewedAt: await this.api.leaseRenewedAt(),
      virtualAddress: { value: virtualAddress && parseVirtualAddress(virtualAddress) },
      ...facts,
    };
    const kernel = { isTooOld: false, refusal: { value: undefined }, hasRouteToClusterIp: true };
    return { node, cluster, kernel } as unknown as Inspection;
  }

  /** Resolves to the summaries of its actions. */
  private async run(plan: (inspection: Inspection) => ChangePlan<NodePorts>) {
    const [inspection, settings] = [await this.inspect(), this.settings()];
    const summaries: string[] = [];
    const narrator = {
      action: ({ summary }: { summary: string }) => summaries.push(summary),
      warn: (warning: string) => this.output.push(warning),
      waiting() {},
    };
    const after = (ms: number, action: () => void) => ((this.now += ms), action(), () => {});
    const clock = { now: () => this.now, wallTime: () => this.now, after };
    const { instructions, notes } = await carryOut(
      plan(inspection),
      { host: this.host, api: this.api, clock, waiting() {} },
      { dryRun: false, force: false, narrator },
      async () => planReturn(inspection, await observeNode(this.host, settings)),
    );
    this.output.push(...instructions.map(({ where, command }) => `on ${where}: ${command}`), ...notes);
    return summaries;
  }

  private settings() {
    const text = this.text(NODE_CONFIG_PATH);
    const file = text === undefined ? undefined : new YamlFile(NODE_CONFIG_PATH, text);
    const balancer = resolveSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, { flags: {}, env: {}, file }).values;
    const proxy = {
      nodeName: this.name,
      proxyAdminListen: undefined,
      healthzBindAddress: undefined,
      metricsBindAddress: undefined,
    };
    return { kubernetesDir: "/etc/kubernetes", cniConfDir: "/etc/cni/net.d", balancer, proxy };
  }

  private change<T>(work: () => T): T {
    if (this.changesUntilKilled-- <= 0) throw new Error("killed");
    const result = work();
    // systemd does this by itself, whether or not the command still runs.
    if (this.waitingForPort && !this.files.has(NGINX)) {
      this.waitingForPort = false;
      if (this.fault !== "balancer") for (const unit of [SOCKET_UNIT, SERVICE_UNIT]) this.start(unit);
    }
    return result;
  }

  private unitTexts() {
    const units = [...this.files].filter(([path]) => path.includes("/systemd/"));
    return JSON.stringify(units.map(([path, { text }]) => [path, text]).sort());
  }

  private loaded(unit: string) {
    const all: [string, string][] = JSON.parse(this.loadedUnits);
    const main = all.find(([path]) => basename(path) === unit);
    const dropIns = all.filter(([path]) => dirname(path).endsWith(`${unit}.d`));
    return main && { path: main[0], text: [main, ...dropIns].map(([, text]) => text).join("") };
  }

  private get listen() {
    return this.running.has(SERVICE_UNIT) ? (this.running.get(SOCKET_UNIT)?.read.split(" ") ?? []) : [];
  }

  private reaches(server: string) {
    const address = server.replace("localhost", "127.0.0.1");
    if (!address.startsWith("127.")) return this.fault !== "load balancer" || !server.startsWith("api.");
    return this.listen.includes(address) || (this.files.has(NGINX) && address.endsWith(":6443"));
  }

  private start(name: string) {
    const serverIn = (path: string) =>
      this.files.has(path) ? formatEndpoint(parseServer(parse(this.text(path)!).clusters[0].cluster.server)) : "";
    const reads: Record<string, () => string> = {
      [KUBELET_UNIT]: () => serverIn(KUBELET_CONF),
      "kube-scheduler": () => serverIn("/etc/kubernetes/scheduler.conf"),
      [KEEPALIVED_UNIT]: () => this.text("/etc/kubemoor/keepalived.conf")!,
      [SHUTDOWN_UNIT]: () => this.loaded(name)!.text,
      [SOCKET_UNIT]: () =>
        this.loaded(name)!
          .text.split("ListenStream=\n")
          .at(-1)!
          .match(/(?<=ListenStream=).+/g)!
          .join(" "),
      [SERVICE_UNIT]: () => this.text(NODE_CONFIG_PATH)! + this.loaded(name)!.text,
    };
    this.running.set(name, { startedAt: ++this.now, read: reads[name]!() });
    if (name !== SERVICE_UNIT) return;
    const { serviceIp, virtualAddress, stateDir } = this.settings().balancer;
    this.put(`${stateDir}/uplink.json`, "{}");
    if (serviceIp) this.tables.add(TABLES.balancer);
    if (virtualAddress) this.tables.add(TABLES.virtualAddress);
  }

  private systemctl(verb: string, units: readonly string[]) {
    if (verb === "daemon-reload") this.loadedUnits = this.unitTexts();
    for (const unit of units) {
      if (unit.includes("take-port")) this.waitingForPort = false;
      else if (unit !== KUBELET_UNIT && verb !== "reset-failed" && !this.loaded(unit))
        throw new Error(`no unit ${unit}`);
      if (verb === "enable") this.enabled.add(unit);
      if (verb === "disable") this.enabled.delete(unit);
      if (verb === "stop" || verb === "restart") this.running.delete(unit);
      if (verb === "restart" && unit === SERVICE_UNIT && this.fault === "balancer") throw new Error("it did not start");
      if (verb === "restart" && !(unit === KEEPALIVED_UNIT && this.fault === "keepalived")) this.start(unit);
    }
  }

  private balancerStatus() {
    if (!this.running.has(SERVICE_UNIT)) return undefined;
    const { virtualAddress = "off" } = parse(this.running.get(SERVICE_UNIT)!.read.split("[Unit]")[0]!) ?? {};
    return {
      ...{ version: VERSION, ready: true, listen: this.listen, replicas: [], serviceIp: null, problems: [] },
      virtualAddress: virtualAddress === "off" ? null : { address: virtualAddress },
    };
  }

  private readonly api: NodeApi = {
    test: async ({ server }) => {
      if (!this.reaches(formatEndpoint(server))) throw new Error(`${formatEndpoint(server)} does not answer`);
    },
    leaseRenewedAt: async () => (this.isKubeletConnected ? ++this.now : 0),
    patchNode: async ({ metadata }: Record<string, never>) =>
      this.change(() => (this.annotations = merged(this.annotations, metadata.annotations))),
    patchVirtualAddress: async (data) =>
      this.change(() => (this.cluster.virtualAddress = merged(this.cluster.virtualAddress, data))),
    servedNames: async () => ["127.0.0.1"],
  };

  private readonly host: Host = {
    isRoot: true,
    hasSystemd: true,
    homes: async () => ({ own: "/root", caller: this.caller }),
    read: async (path) => {
      const realPath = this.symlinks.get(path) ?? path;
      return this.files.get(realPath) && { value: { ...this.files.get(realPath)!, realPath } };
    },
    list: async (folder) => {
      const names = [...this.files.keys(), ...this.symlinks.keys()]
        .filter((path) => dirname(path) === folder)
        .map((path) => basename(path));
      return names.length > 0 ? { value: names.sort() } : undefined;
    },
    replace: async (path, before, text) =>
      this.change(() => {
        if (this.text(path) !== before) throw new Error(`${path} has changed`);
        this.written.add(path);
        this.put(path, text);
      }),
    remove: async (path) => void this.change(() => this.files.delete(path) && this.written.add(path)),
    rename: async (from, to) => void this.change(() => (this.put(to, this.text(from)!), this.files.delete(from))),
    unit: async (name) => {
      const isActive = name.includes("take-port") ? this.waitingForPort : this.running.has(name);
      const path = name === KUBELET_UNIT ? name : this.loaded(name)?.path;
      return {
        ...{ path, isActive, isStopped: !isActive, hasFailed: false, isEnabled: this.enabled.has(name) },
        startedAt: this.running.get(name)?.startedAt,
        needsReload: name !== KUBELET_UNIT && this.loadedUnits !== this.unitTexts(),
      };
    },
    isShuttingDown: async () => false,
    systemctl: async (verb, ...units) => this.change(() => this.systemctl(verb!, units)),
    endOfJournal: async () => "",
    startOncePortIsFree: async () => void this.change(() => (this.waitingForPort = true)),
    stopAndCopy: async (units, from, to) =>
      this.change(() => (this.systemctl("stop", [...units]), this.put(to, this.text(from)!))),
    isInstalled: () => true,
    programs: (name) => {
      const program = name === "kube-scheduler" ? this.running.get(name) : undefined;
      return program?.read ? [{ pid: program.startedAt, startedAt: program.startedAt }] : [];
    },
    stopProgram: () => this.change(() => this.start("kube-scheduler")),
    daemon: async ({ daemon }) => {
      const status = daemon === "balancer" && this.balancerStatus();
      return status ? { state: "running", status } : { state: "absent", reason: `no ${daemon} answers` };
    },
    issueCertificate: async ({ pkiDir }) => ({ cert: `issued with the CA in ${pkiDir}`, key: "new key" }),
    tables: async () => [...this.tables],
    deleteTable: async (table) => void this.change(() => this.tables.delete(table)),
    links: async () => [{ name: "eth0", addresses: [{ ip: this.ip, prefixLength: 24 }] } as never],
    sockets: async () => [],
    resolve: async (name) => (name === "localhost" ? ["127.0.0.1"] : []),
    dial: async ({ host }) => (this.neighbours.has(host) ? "refused" : "silent"),
  };
}

function merged(before: object = {}, patch: object) {
  return Object.fromEntries(Object.entries({ ...before, ...patch }).filter(([, value]) => value !== null)) as Record<
    string,
    string
  >;
}
