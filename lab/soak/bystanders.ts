// Runs client-go on the steady node's listener and in its pod, and checks that failover does them no harm.
import type { Apiserver } from "../cluster/apiserver.js";
import type { Cluster } from "../cluster/cluster.js";
import { AT } from "../nodes/site.js";
import { GoClient } from "../peers/go-client.js";
import type { SoakNode } from "./scene.js";

/** This covers client-go's 45 s ping timeout, and then a reflector's longest backoff of 60 s. */
const RECOVERY_TIMEOUT_MS = 120_000;

export class Bystanders {
  readonly violations: string[] = [];
  /** These connections ended while their own replica and their node had no fault. */
  healthyConnectionsEnded = 0;
  /** These full lists followed the end of a connection, though another replica could have resumed the watch. */
  listsAfterEjection = 0;
  private readonly faulty = new Set<Apiserver>();
  private judgedUntil = performance.now();

  private constructor(
    private readonly cluster: Cluster,
    private readonly clients: ReadonlyMap<string, GoClient>,
    readonly inPod: GoClient,
  ) {}

  static async start(cluster: Cluster, { site, balancer }: SoakNode): Promise<Bystanders> {
    // A route, unlike masquerading, outlives a flushed ruleset.
    for (const { host } of cluster.replicas) await host.ip(`route add ${AT.pod[4]} via ${site.node.ipv4}`);
    const onListener = await GoClient.start(cluster, site.node, cluster.kubeconfigThrough(balancer.address));
    const inPod = await GoClient.start(cluster, site.from.pod.host, cluster.kubeconfigThrough(cluster.serviceAddress));
    const clients = { "client-go on the listener": onListener, "client-go in a pod": inPod };
    return new Bystanders(cluster, new Map(Object.entries(clients)), inPod);
  }

  /** Connections to these replicas may end in this round. */
  excuse(replicas: readonly Apiserver[]): void {
    for (const replica of replicas) this.faulty.add(replica);
  }

  /** In this round any connection may end, and any watch may be lost. */
  excuseAll(): void {
    this.excuse(this.cluster.replicas);
  }

  async untilServed(): Promise<void> {
    const recover = async ([name, client]: [string, GoClient]): Promise<void> => {
      if (await client.recovers(RECOVERY_TIMEOUT_MS)) return;
      throw new Error(`${name} is not served`, { cause: client.events.findLast(({ error }) => error)?.error });
    };
    await Promise.all(Array.from(this.clients, recover));
  }

  /** Ends a round, once the clients are served again, and returns its violations. */
  async judgeRound(): Promise<string[]> {
    await this.untilServed();
    const from = this.judgedUntil;
    // Events that are still in the pipe belong to the next round, so the round ends with the newest one that each has sent.
    this.judgedUntil = Math.min(...Array.from(this.clients.values(), ({ events }) => events.at(-1)?.at ?? from));
    const found = [...this.clients].flatMap(([name, client]) => this.judge(name, client, from, this.judgedUntil));
    this.faulty.clear();
    this.violations.push(...found);
    return found;
  }

  private judge(name: string, client: GoClient, from: number, to: number): string[] {
    if (this.faulty.size === this.cluster.replicas.length) return [];
    const ends = client.events
      .filter(({ kind, at }) => kind === "disconnected" && at > from && at <= to)
      .flatMap(({ at, connection, error }) => {
        const replica = client.replicaOf(connection);
        return replica ? [{ at, replica, error }] : [];
      });
    const healthy = ends.filter(({ replica }) => !this.faulty.has(replica));
    const found = healthy.map(
      ({ replica, error }) => `${name} lost its connection to healthy ${replica.name}: ${error}`,
    );
    this.healthyConnectionsEnded += healthy.length;

    const [first] = ends;
    const lists = first ? client.since(first.at, to).fullLists : 0;
    if (lists > 0) found.push(`${name} listed everything again after it left ${first?.replica.name}: ${first?.error}`);
    this.listsAfterEjection += lists;
    return found;
  }
}
