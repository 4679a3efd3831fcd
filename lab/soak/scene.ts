// The cluster that the soak runs on: three replicas, the controller, and two nodes with a balancer and a proxy each.
import type { Cluster as Api } from "../../src/client/index.js";
import { Cluster } from "../cluster/cluster.js";
import { createSiteNode } from "../cluster/services.js";
import { Webhooks } from "../cluster/webhooks.js";
import { installController } from "../nodes/controller.js";
import { KUBEMOOR, LabBalancer } from "../nodes/kubemoor.js";
import { LabProxy, siteFlags } from "../nodes/proxy.js";
import { Site } from "../nodes/site.js";
import { proxyKubeconfig } from "../peers/kube-proxy.js";
import type { LabProcess } from "../process.js";

/** The limit is low, so that leaked sockets reach it quickly. */
export const MAX_CONNECTIONS = 50;

export class SoakNode {
  proxy!: LabProxy;

  private constructor(
    readonly site: Site,
    readonly balancer: LabBalancer,
    private readonly flags: readonly string[],
  ) {}

  static async start(cluster: Cluster, number: number): Promise<SoakNode> {
    const seed = cluster.replicas[0]?.address ?? "";
    const site = await Site.create(cluster.network, number);
    const user = await cluster.pki.issueUser("system:node:node", "system:nodes");
    const balancer = await LabBalancer.start(site.node, [
      `--kubeconfig=${cluster.kubeconfig({ server: seed, user })}`,
      "--service-ip=auto",
      `--max-connections=${MAX_CONNECTIONS}`,
    ]);
    const flags = [...siteFlags(await proxyKubeconfig(cluster, seed)), `--balancer-admin-listen=${balancer.admin}`];
    const node = new SoakNode(site, balancer, flags);
    node.startProxy();
    await Promise.all([node.proxy.synced(), balancer.untilHealthy(cluster.replicas.length)]);
    return node;
  }

  get name(): string {
    return this.site.node.name;
  }

  startProxy(...flags: readonly string[]): void {
    this.proxy = new LabProxy(this.site, [...this.flags, ...flags]);
  }

  /** Runs `kubemoor status`, as an operator would. */
  async status(): Promise<{ code: number | null; text: string }> {
    const run = this.site.node.spawn([...KUBEMOOR, "status", "--admin-listen", this.balancer.admin]);
    return { code: await run.exited, text: run.stdout + run.stderr };
  }
}

export interface Scene {
  readonly cluster: Cluster;
  readonly api: Api;
  readonly controller: LabProcess;
  readonly webhooks: Webhooks;
  /** Its daemons run from start to end, so that a leak would show. */
  readonly steady: SoakNode;
  /** Faults may restart its daemons. */
  readonly restarted: SoakNode;
}

export async function startScene(): Promise<Scene> {
  const cluster = await Cluster.start({ dualStack: true, auditsStrictly: true });
  const api = await cluster.connect();
  const [kubeconfig] = await Promise.all([installController(cluster), createSiteNode(api)]);
  // The proxies have kube-proxy's identity, which lacks what manifests gives their ServiceAccount.
  await cluster.kubectl(
    "create clusterrolebinding soak --clusterrole=kubemoor-drain-reader --user=system:kube-proxy".split(" "),
  );
  const controller = cluster.network.hub.spawn([...KUBEMOOR, "controller", "--kubeconfig", kubeconfig]);
  const [steady, restarted] = await Promise.all([SoakNode.start(cluster, 101), SoakNode.start(cluster, 102)]);
  const webhooks = await Webhooks.start(cluster);
  await webhooks.guard("Validating", "guard.example.com");
  return { cluster, api, controller, webhooks, steady, restarted };
}
