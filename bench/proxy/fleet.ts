// Sets up a cluster with many Services, and runs a proxy on one of its nodes.
import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import type { Target } from "../../lab/network/agent.js";
import { store } from "../../lab/cluster/bulk.js";
import { Cluster } from "../../lab/cluster/cluster.js";
import { proxyKubeconfig, spawnKubeProxy } from "../../lab/peers/kube-proxy.js";
import { KUBEMOOR, releasedKubemoor } from "../../lab/nodes/kubemoor.js";
import type { LabProcess } from "../../lab/process.js";
import { LabProxy, siteFlags } from "../../lab/nodes/proxy.js";
import { createSiteNode, SERVICES, SLICES, type Spec } from "../../lab/cluster/services.js";
import { AT, Site } from "../../lab/nodes/site.js";
import { mapConcurrently } from "../../src/base/collections.js";
import type { Cluster as Api } from "../../src/client/index.js";
import { progress } from "../report.js";
import { startWebServer } from "../web-load.js";

export type ProxyName = "kubemoor" | "kube-proxy" | "last release";

/** This says what every Service of a fleet is like. */
export interface Shape {
  readonly replicas?: number;
  readonly dualStack?: boolean;
  readonly annotations?: Readonly<Record<string, string>>;
  /** A shape with a spec has all its Services created through the API, since each may need an allocation. */
  spec?(index: number): Spec;
}

const ENDPOINTS_EACH = 5;
/** Services past this count are copied into etcd as JSON, which is slower to list than the apiserver's own encoding. */
const MAX_CREATED = 1000;
export const WRITERS = 8;
/** The EndpointSlice controller puts no more in one slice. */
export const SLICE_LIMIT = 100;
const WEB_SERVICE = 50_000;
const AGENT_PORT = 8080;
const WEB_PORT = 6443;

interface SlicePort {
  readonly port: number;
  readonly protocol: string;
  /** There are this many ports, with consecutive numbers. */
  readonly count: number;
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
    private readonly shape: Shape,
  ) {}

  static async create(shape: Shape = {}): Promise<Fleet> {
    const cluster = await Cluster.start({ replicas: shape.replicas ?? 1, dualStack: shape.dualStack });
    const api = await cluster.connect();
    await createSiteNode(api, { "example.com/rack": "0" });
    const flags = siteFlags(await proxyKubeconfig(cluster, cluster.replicas[0]?.address ?? ""));
    const fleet = new Fleet(
      cluster,
      api,
      await Site.create(cluster.network, 101),
      await Site.create(cluster.network, 102),
      flags,
      shape,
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
    const isCreated = (index: number): boolean => index < MAX_CREATED || this.shape.spec !== undefined;
    await mapConcurrently(added.filter(isCreated), WRITERS, (index) => this.addService(index, ipsOf(index)));
    const copies = added.filter((index) => !isCreated(index));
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
    { port = AGENT_PORT, protocol = "TCP", count = 1 }: Partial<SlicePort> = {},
    ownSpec: Spec | undefined = this.shape.spec?.(index),
  ): Promise<void> {
    const { annotations, dualStack } = this.shape;
    const ports = portsOf({ port: 80, protocol, count });
    const spec = {
      ...ownSpec,
      ...(dualStack && { ipFamilyPolicy: "RequireDualStack" }),
      clusterIP: this.target(index).host,
      ports,
    };
    const name = `service-${index}`;
    await this.api.create(SERVICES, { metadata: { name, annotations }, spec });
    const ingress = [{ ip: this.target(index).host.replace("10.96", "198.18") }];
    if (spec.type === "LoadBalancer")
      await this.api.patch(`${SERVICES}/${name}/status`, { status: { loadBalancer: { ingress } } });
    for (let part = 0; part * SLICE_LIMIT < ips.length; part++) {
      const some = ips.slice(part * SLICE_LIMIT, (part + 1) * SLICE_LIMIT);
      await this.api.create(SLICES, sliceOf(index, part, { port, protocol, count }, some));
    }
    const inIpv6 = ips.map((ip) => `fd44:9::${ip.split(".").slice(1).join(":")}`);
    if (dualStack) await this.api.create(SLICES, sliceOf(index, "ipv6", { port, protocol, count }, inIpv6));
  }

  async removeService(index: number): Promise<void> {
    await this.api.delete(`${SERVICES}/service-${index}`);
    await this.api.delete(SLICES, { query: { labelSelector: `kubernetes.io/service-name=service-${index}` } });
  }

  /** Replaces the endpoints of one of a Service's slices. */
  async setEndpoints(
    index: number,
    ips: readonly string[],
    { protocol = "TCP", count = 1, part = 0 }: Partial<SlicePort> & { part?: number } = {},
  ): Promise<void> {
    await this.api.replace(
      `${SLICES}/service-${index}-${part}`,
      sliceOf(index, part, { port: AGENT_PORT, protocol, count }, ips),
    );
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
        ? new LabProxy(site, this.flags, { executable: name === "kubemoor" ? KUBEMOOR : releasedKubemoor() })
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

function portsOf({ port, protocol, count }: SlicePort): NonNullable<Spec["ports"]> {
  return Array.from({ length: count }, (_, each) => ({ name: `web-${each}`, protocol, port: port + each }));
}

/** The slice has the labels, the annotation and the references to pods that the EndpointSlice controller writes. */
function sliceOf(index: number, part: number | "ipv6", port: SlicePort, ips: readonly string[]): object {
  const service = `service-${index}`;
  return {
    metadata: {
      name: `${service}-${part}`,
      labels: { "kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "bench.kubemoor.io" },
      annotations: { "endpoints.kubernetes.io/last-change-trigger-time": new Date().toISOString() },
    },
    addressType: part === "ipv6" ? "IPv6" : "IPv4",
    ports: portsOf(port),
    endpoints: ips.map(endpointAt),
  };
}

function endpointAt(ip: string): object {
  const [last, uid] = [Number(ip.split(/[.:]/).at(-1)), randomUUID()];
  return {
    addresses: [ip],
    conditions: { ready: true, serving: true, terminating: false },
    nodeName: last % 100 === 0 ? "node" : `node-${last % 100}`,
    zone: `zone-${last % 3}`,
    targetRef: { kind: "Pod", namespace: "default", name: `web-5d8f7c9b6d-${uid.slice(0, 5)}`, uid },
  };
}
