// Sets up a cluster with many Services, and runs a proxy on one of its nodes.
import { readdirSync, readFileSync } from "node:fs";
import type { Target } from "../../lab/network/agent.js";
import { store } from "../../lab/cluster/bulk.js";
import { Cluster } from "../../lab/cluster/cluster.js";
import { proxyKubeconfig, spawnKubeProxy } from "../../lab/peers/kube-proxy.js";
import type { LabProcess } from "../../lab/process.js";
import { LabProxy, siteFlags } from "../../lab/nodes/proxy.js";
import { createSiteNode, SERVICES, SLICES, type Spec } from "../../lab/cluster/services.js";
import { AT, Site } from "../../lab/nodes/site.js";
import { mapConcurrently } from "../../src/base/collections.js";
import type { Cluster as Api } from "../../src/client/index.js";
import { progress } from "../report.js";
import { startWebServer } from "../web-load.js";

export type ProxyName = "kubemoor" | "kube-proxy";

const ENDPOINTS_EACH = 5;
/** Services past this count are copied into etcd as JSON, which is slower to list than the apiserver's own encoding. */
const MAX_CREATED = 1000;
export const WRITERS = 8;
const SLICE_LIMIT = 1000;
const WEB_SERVICE = 50_000;
const AGENT_PORT = 8080;
const WEB_PORT = 6443;

interface SlicePort {
  readonly port: number;
  readonly protocol: string;
}

export const wallClock = (): number => performance.timeOrigin + performance.now();

/** Returns an address that nothing answers at, and that no other index has. */
export function unusedIp(index: number): string {
  return `10.${128 + (index >> 16)}.${(index >> 8) & 255}.${index & 255}`;
}

export class Fleet {
  size = 1;
  private readonly webServers: LabProcess[] = [];
  /** A Service whose backends are a web server, which is faster than the lab's agents. */
  readonly webUrl = `http://${this.target(WEB_SERVICE).host}/small`;

  private constructor(
    readonly cluster: Cluster,
    readonly api: Api,
    readonly site: Site,
    readonly twin: Site,
    private readonly flags: readonly string[],
    private readonly commonSpec: Spec,
  ) {}

  static async create(commonSpec: Spec = {}): Promise<Fleet> {
    const cluster = await Cluster.start({ replicas: 1 });
    const api = await cluster.connect();
    await createSiteNode(api);
    const flags = siteFlags(await proxyKubeconfig(cluster, cluster.servers));
    const fleet = new Fleet(
      cluster,
      api,
      await Site.create(cluster.network, 101),
      await Site.create(cluster.network, 102),
      flags,
      commonSpec,
    );
    for (const { otherNode } of [fleet.site, fleet.twin])
      fleet.webServers.push(await startWebServer(otherNode, cluster.network.dir));
    const backends = Array.from({ length: ENDPOINTS_EACH }, (_, each) => AT.remote(each)[4]);
    await fleet.addService(WEB_SERVICE, backends, { port: WEB_PORT });
    await fleet.addService(0, backends);
    return fleet;
  }

  async close(): Promise<void> {
    for (const server of this.webServers) await server.stop("SIGTERM");
    await this.cluster.close();
  }

  /** Service 0 has backends that answer. The others' are spread over a hundred nodes, and only fill the tables. */
  async growTo(size: number): Promise<void> {
    progress(`creating Services, up to ${size}`);
    const added = Array.from({ length: size - this.size }, (_, offset) => this.size + offset);
    const ipsOf = (index: number): string[] =>
      Array.from({ length: ENDPOINTS_EACH }, (_, each) => unusedIp(index * ENDPOINTS_EACH + each));
    await mapConcurrently(
      added.filter((index) => index < MAX_CREATED),
      WRITERS,
      (index) => this.addService(index, ipsOf(index)),
    );
    const copies = added.filter((index) => index >= MAX_CREATED);
    const copy = async (folder: string, path: string, change?: (index: number) => object): Promise<void> => {
      const original = JSON.stringify(await this.api.get(path));
      const renamed = (index: number): string =>
        original.replaceAll("service-0", `service-${index}`).replaceAll(this.target(0).host, this.target(index).host);
      await store(
        this.cluster,
        folder,
        copies.map((index) => ({ ...JSON.parse(renamed(index)), ...change?.(index) })),
      );
    };
    await copy("ipaddresses", `/apis/networking.k8s.io/v1/ipaddresses/${this.target(0).host}`);
    await copy("services/specs", `${SERVICES}/service-0`);
    await copy("endpointslices", `${SLICES}/service-0-0`, (index) => ({
      endpoints: ipsOf(index).map(endpointAt),
    }));
    await this.cluster.replicas[0]?.process.untilIdle();
    this.size = size;
  }

  async addService(
    index: number,
    ips: readonly string[],
    { port = AGENT_PORT, protocol = "TCP" }: Partial<SlicePort> = {},
  ): Promise<void> {
    const spec = {
      ...this.commonSpec,
      clusterIP: this.target(index).host,
      ports: [{ name: "web", protocol, port: 80 }],
    };
    await this.api.create(SERVICES, { metadata: { name: `service-${index}` }, spec });
    for (let part = 0; part * SLICE_LIMIT < ips.length; part++) {
      await this.api.create(
        SLICES,
        sliceOf(index, part, { port, protocol }, ips.slice(part * SLICE_LIMIT, (part + 1) * SLICE_LIMIT)),
      );
    }
  }

  async removeService(index: number): Promise<void> {
    await this.api.delete(`${SERVICES}/service-${index}`);
    await this.api.delete(SLICES, { query: { labelSelector: `kubernetes.io/service-name=service-${index}` } });
  }

  /** Replaces the endpoints of a Service's first slice. */
  async setEndpoints(index: number, ips: readonly string[], protocol: string = "TCP"): Promise<void> {
    await this.api.replace(`${SLICES}/service-${index}-0`, sliceOf(index, 0, { port: AGENT_PORT, protocol }, ips));
  }

  target(index: number): Target {
    return { host: `10.96.${1 + Math.floor(index / 250)}.${1 + (index % 250)}`, port: 80 };
  }

  /** Starts a proxy on a node with no rules, and resolves when a pod's first connection gets through. */
  async start(name: ProxyName, site: Site = this.site): Promise<RunningProxy> {
    await site.node.nft("flush ruleset");
    const reached = site.from.pod.firstReach(this.target(0), "10.244.", 20);
    const startedAt = wallClock();
    const { process } =
      name !== "kube-proxy"
        ? new LabProxy(site, this.flags)
        : { process: spawnKubeProxy(site.node, [...this.flags, "--proxy-mode=nftables"]) };
    const running = new RunningProxy(process);
    running.startMs = (await reached) - startedAt;
    return running;
  }
}

export class RunningProxy {
  startMs = NaN;
  /** This is the highest sampled memory of the proxy and its nft processes together. */
  peakWithToolsMb = 0;
  private readonly sampling = setInterval(() => this.sample(), 50);

  constructor(readonly process: LabProcess) {}

  async stop(): Promise<void> {
    clearInterval(this.sampling);
    await this.process.stop();
  }

  private sample(): void {
    try {
      const tasks = `/proc/${this.process.pid}/task`;
      const children = readdirSync(tasks).flatMap((task) =>
        readFileSync(`${tasks}/${task}/children`, "utf8").split(" "),
      );
      const statuses = children.filter(Boolean).map((pid) => readFileSync(`/proc/${pid}/status`, "utf8"));
      const toolsKb = statuses.map((status) => Number(/^Name:\s+nft$.*VmRSS:\s+(\d+)/ms.exec(status)?.[1] ?? 0));
      const totalMb = this.process.memoryMb() + toolsKb.reduce((sum, kb) => sum + kb, 0) / 1024;
      this.peakWithToolsMb = Math.max(this.peakWithToolsMb, totalMb);
    } catch {
      // A child ended while it was being read.
    }
  }
}

function sliceOf(index: number, part: number, port: SlicePort, ips: readonly string[]): object {
  return {
    metadata: { name: `service-${index}-${part}`, labels: { "kubernetes.io/service-name": `service-${index}` } },
    addressType: "IPv4",
    ports: [{ name: "web", ...port }],
    endpoints: ips.map(endpointAt),
  };
}

function endpointAt(ip: string): object {
  const last = Number(ip.split(".").at(-1));
  return {
    addresses: [ip],
    conditions: { ready: true, serving: true, terminating: false },
    nodeName: last % 100 === 0 ? "node" : `node-${last % 100}`,
  };
}
