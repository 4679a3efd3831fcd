import { setTimeout as sleep } from "node:timers/promises";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import type { Replica } from "../apiservers/health/replica.js";
import { describeReplica, logFields } from "../apiservers/replica-log.js";
import type { ClientName } from "../apiservers/vetting/certificate-verdict.js";
import { canonicalIp, type Endpoint, formatEndpoint } from "../base/address.js";
import { countOf } from "../base/text.js";
import { type Cancel, SECOND, systemClock, Timer } from "../base/time/clock.js";
import { VERSION } from "../base/version.js";
import { type AdminRoutes, createAdminServer } from "../daemon/admin-server.js";
import type { Log } from "../daemon/log.js";
import { adoptSockets, type Listener, Port } from "../daemon/port.js";
import { Problems } from "../daemon/problems.js";
import { ClusterPool } from "../kube/cluster-pool.js";
import { KubeconfigFollower } from "../kubeconfig/follow.js";
import { ClusterIp } from "./cluster-ip/cluster-ip.js";
import { Evictor } from "./evictor.js";
import { returnUnusedMemory } from "./memory.js";
import { type BalancerCounters, BalancerMetrics } from "./metrics.js";
import { isOwnAddress } from "./own-address.js";
import { keepingRoomForKubelet } from "./relay/admission.js";
import { Clients, judgeClosing, mayBeKubelet } from "./relay/clients.js";
import type { Connection } from "./relay/connection.js";
import { Rebalancer } from "./relay/rebalancer.js";
import { Relay } from "./relay/relay.js";
import { EpisodeLog } from "./report/episodes.js";
import { publishReports } from "./report/publish.js";
import { SavedHistory } from "./report/saved-history.js";
import type { BalancerSettings } from "./settings.js";
import { type BalancerStatus, describeReplicas } from "./status.js";
import { keepalivedRoutes, VirtualAddress } from "./virtual-address.js";

/** The ClusterIP's rule is written before the first API call, unless waiting behind another program's nftables transaction would hold up failover too. */
const FIRST_RULE_WAIT_MS = SECOND;
/** By then the replicas are found and the first report is sent, and what loading and parsing took is garbage. */
const STARTED_AFTER_MS = 30 * SECOND;

/** The balancer passes a node's connections on to its apiservers. This class only wires the parts together. */
export class Balancer {
  readonly problems: Problems;
  private readonly kubeconfig: KubeconfigFollower;
  private readonly pool: ClusterPool;
  private readonly episodes: EpisodeLog;
  private savedHistory: SavedHistory | undefined;
  private readonly evictor: Evictor;
  private readonly clients = new Clients();
  private readonly relay: Relay;
  private readonly clusterIp: ClusterIp | undefined;
  private readonly virtualAddress: VirtualAddress | undefined;
  private readonly metrics: BalancerMetrics;
  private readonly counters: BalancerCounters = { resets: 0, connectionsReset: 0, connectionsMoved: 0 };
  private readonly ownPorts: readonly Port[];
  private listeners: readonly Listener[] = [];
  private readonly adminPorts: readonly Port[];
  private rebalancer: Rebalancer<Connection> | undefined;
  private stopReporting: Cancel | undefined;
  private seeds: readonly Endpoint[] = [];

  constructor(
    private readonly settings: BalancerSettings,
    private readonly log: Log,
  ) {
    const problems = (this.problems = new Problems(log));
    this.kubeconfig = new KubeconfigFollower(settings.kubeconfig, settings.context, problems, systemClock);
    this.pool = new ClusterPool({
      credentials: this.kubeconfig,
      returnWindowMs: settings.returnWindow,
      stateDir: settings.stateDir,
      isOurs: (endpoint) => this.isOurs(endpoint),
      learnServiceIp: true,
      expectsDrains: true,
      clients: { kubeconfigName: () => this.kubeconfigName(), otherNames: () => this.otherClientNames() },
      log,
      problems,
    });
    const { picker, drains } = this.pool;
    this.episodes = new EpisodeLog(picker, drains, systemClock);
    this.evictor = new Evictor(picker, drains, systemClock, Math.random);
    const onReset = (replica: Replica, connections: number): void => this.episodes.countResets(replica, connections);
    const limits = {
      maxConnections: settings.maxConnections,
      relays: settings.virtualAddress ? 2 : 1,
      onEbb: () => returnUnusedMemory(log),
    };
    const admission = keepingRoomForKubelet((client) => mayBeKubelet(this.clients.ownerOf(client)));
    this.relay = new Relay(picker, problems, { ...limits, admission });
    const { serviceIp: setting, serviceIpLease: leaseMs } = settings;
    this.clusterIp = setting ? new ClusterIp(this.pool, { setting, leaseMs, log, problems, onReset }) : undefined;
    this.virtualAddress =
      settings.virtualAddress && new VirtualAddress(settings.virtualAddress, picker, limits, problems, log);
    this.metrics = new BalancerMetrics(
      this.pool,
      { listener: this.relay, virtualAddress: this.virtualAddress?.relay },
      this.counters,
      this.clusterIp,
      problems,
    );

    const hasIpv4 = settings.listen.some(({ host }) => !host.includes(":"));
    this.ownPorts = settings.listen.map(
      (endpoint) =>
        new Port(this.relay.createServer(), endpoint, problems, {
          flag: "--listen",
          mayBeAbsent: hasIpv4 && endpoint.host === "::1",
          ipv6Only: hasIpv4,
        }),
    );
    const routes = this.routes();
    const admin = (endpoint: Endpoint | undefined, flag: string, served: AdminRoutes): Port[] =>
      endpoint ? [new Port(createAdminServer(served), endpoint, problems, { flag })] : [];
    this.adminPorts = [
      ...admin(settings.adminListen, "--admin-listen", routes),
      ...admin(settings.metricsListen, "--metrics-listen", { "/metrics": routes["/metrics"] }),
    ];
  }

  async start(): Promise<void> {
    const { pool, kubeconfig, episodes, log } = this;
    await Promise.all([pool.loadState(), kubeconfig.start()]);
    const saved = new SavedHistory(pool.memory, this.status().startedAt, systemClock);
    this.savedHistory = saved;
    episodes.onChange = () => saved.save(episodes.episodes);

    pool.picker.on("reset", (replica) => this.resetConnectionsTo(replica));
    pool.picker.on("preferred", (preferred) =>
      log.info(logFields(preferred), `this node now prefers ${describeReplica(preferred)}`),
    );
    pool.picker.on("order", () => this.warnIfNoApiserver());
    kubeconfig.onChange = () => {
      this.updateSeeds();
      pool.credentialsChanged();
    };
    this.updateSeeds();

    await this.listen();
    await Promise.race([
      Promise.all([this.clusterIp?.start(), this.virtualAddress?.start()]),
      sleep(FIRST_RULE_WAIT_MS),
    ]);
    pool.picker.start();
    await Promise.all(this.adminPorts.map((port) => port.open()));
    new Timer(systemClock).set(STARTED_AFTER_MS, () => returnUnusedMemory(log));
    if (this.settings.rebalance) this.startRebalancing();
    if (this.settings.report)
      this.stopReporting = publishReports(
        {
          pool,
          kubeconfig,
          episodes,
          saved,
          status: () => this.status(),
          countConnections: (to) => this.countConnections(to),
        },
        this.settings.reportInterval,
        this.problems,
      );
    log.info(
      { listen: this.listening, seeds: this.seeds.map(formatEndpoint), version: VERSION },
      `listening on ${this.listening.join(" and ")}`,
    );
  }

  async stop(): Promise<void> {
    // The admin ports stay to the end, since keepalived takes the virtual address away once they close.
    for (const port of this.listeners) port.close();
    this.rebalancer?.close();
    this.evictor.close();
    this.stopReporting?.();
    this.kubeconfig.close();
    await Promise.all([
      this.relay.closeWhenQuiet(),
      this.pool.close(),
      this.clusterIp?.close(),
      this.virtualAddress?.close(),
    ]);
  }

  /** Call it only once the seeds are set, since connections may already be waiting in an inherited socket. */
  private async listen(): Promise<void> {
    this.listeners = await adoptSockets(() => this.relay.createServer());
    if (this.listeners.length > 0) return this.updateSeeds();
    this.listeners = this.ownPorts;
    await Promise.all(this.ownPorts.map((port) => port.open()));
    if (this.listening.length === 0) throw new Error(this.ownPorts.find(({ failure }) => failure)?.failure);
  }

  private get listening(): string[] {
    return this.listeners.filter(({ server }) => server.listening).map(({ endpoint }) => formatEndpoint(endpoint));
  }

  private isOurs(endpoint: Endpoint): boolean {
    const serviceIps = [
      this.settings.serviceIp,
      this.pool.serviceIp,
      canonicalIp(process.env.KUBERNETES_SERVICE_HOST ?? ""),
    ];
    return isOwnAddress(endpoint, {
      listen: [
        ...this.settings.listen,
        ...this.listeners.map((each) => each.endpoint),
        this.settings.virtualAddress ?? [],
      ].flat(),
      serviceIps,
    });
  }

  private kubeconfigName(): string | undefined {
    const { context } = this.kubeconfig;
    return context && this.isOurs(context.server) ? (context.tlsServerName ?? context.server.host) : undefined;
  }

  private otherClientNames(): ClientName[] {
    const { serviceIp, virtualAddress } = this.settings;
    const clusterIp = serviceIp === "auto" ? this.pool.serviceIp : serviceIp;
    const known = [
      { name: clusterIp, neededBy: "pods verify" },
      { name: virtualAddress?.host, neededBy: "the virtual address's clients verify" },
    ].filter((each): each is ClientName => each.name !== undefined);
    // Other kubeconfigs than ours may lead through the listener, as a control-plane node's admin.conf does.
    const guessed = this.listeners.map(({ endpoint }) => ({
      name: endpoint.host,
      neededBy: "a client of the listener seems to verify",
      isGuess: true,
    }));
    return [...known, ...guessed];
  }

  private updateSeeds(): void {
    const wanted = chooseSeeds(this.settings.server, this.kubeconfig.context);
    this.seeds = wanted.filter((seed) => !this.isOurs(seed));
    const ignored = this.settings.server
      .filter((seed) => this.isOurs(seed))
      .map(formatEndpoint)
      .join(", ");
    this.problems.set(
      "--server",
      ignored ? `${ignored} is not used as a seed, since it is this balancer or the ClusterIP` : undefined,
    );
    this.pool.roster.setSeeds(this.seeds);
  }

  private warnIfNoApiserver(): void {
    const nowhere = this.pool.picker.order.length === 0 && this.seeds.every((seed) => this.isOurs(seed));
    const advice = "give --server, or list them in the kubeconfig's kubemoor.io/servers extension";
    this.problems.set(
      "seeds",
      nowhere ? `no apiserver is known, other than this balancer or the ClusterIP: ${advice}` : undefined,
    );
  }

  private resetConnectionsTo(replica: Replica): void {
    const connections =
      this.relay.resetConnectionsTo(replica) + (this.virtualAddress?.relay.resetConnectionsTo(replica) ?? 0);
    this.counters.resets++;
    this.counters.connectionsReset += connections;
    this.episodes.countResets(replica, connections);
    if (connections > 0)
      this.log.warn(
        { ...logFields(replica), connections },
        `reset ${countOf(connections, "connection")} to ${describeReplica(replica)}`,
      );
  }

  private async countConnections(replica: Replica): Promise<number> {
    const relayed = [this.relay, this.virtualAddress?.relay].flatMap((relay) => relay?.connectionsTo(replica) ?? []);
    return relayed.length + ((await this.clusterIp?.countConnections(replica)) ?? 0);
  }

  private startRebalancing(): void {
    this.rebalancer = new Rebalancer(this.pool.picker, {
      clock: systemClock,
      random: Math.random,
      intervalMs: this.settings.rebalanceInterval,
      // Nothing can be known of the virtual address's clients, so they are never moved.
      connections: () => this.relay.connections,
      judge: ({ client }) => judgeClosing(this.clients.ownerOf(client)),
      blocked: (why) =>
        this.problems.set(
          "rebalance",
          why &&
            `a connection stays off the preferred replica, since its owner is not known: ${why}; restart the kubelet and kube-proxy to move theirs, or set --no-rebalance`,
        ),
      moved: (from, to) => {
        this.counters.connectionsMoved++;
        this.log.info(
          logFields(from),
          `closed a quiet connection to ${describeReplica(from)}, so that it moves to ${describeReplica(to)}`,
        );
      },
    });
  }

  private routes(): AdminRoutes & Record<"/metrics", AdminRoutes[string]> {
    return {
      "/status": () => ({ type: "application/json", body: JSON.stringify(this.status()) }),
      // Restarting the balancer cannot repair the control plane, so liveness does not depend on it.
      "/healthz": () => ({ body: "ok\n" }),
      "/readyz": () => (this.pool.isServing ? { body: "ok\n" } : { status: 503, body: "no replica is healthy\n" }),
      ...keepalivedRoutes(this.virtualAddress, () => this.kubeconfig.isMissing),
      "/metrics": () => this.metrics.page(),
    };
  }

  private status(): BalancerStatus {
    return {
      version: VERSION,
      startedAt: new Date(performance.timeOrigin).toISOString(),
      ready: this.pool.isServing,
      listen: this.listening,
      seeds: this.seeds.map(formatEndpoint),
      connections: { open: this.relay.connections.size, limit: this.relay.limit },
      replicas: describeReplicas(this.pool, this.relay, this.episodes),
      serviceIp: this.clusterIp?.status ?? null,
      virtualAddress: this.virtualAddress?.status ?? null,
      drains: this.pool.drains.status,
      history: this.savedHistory?.including(this.episodes.episodes) ?? [],
      problems: this.problems.list(),
    };
  }
}
