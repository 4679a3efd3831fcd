import { existsSync } from "node:fs";
import { FAMILIES, familiesOf, type Family } from "../base/subnet.js";
import { countOf } from "../base/text.js";
import { formatSeconds } from "../base/time/duration.js";
import { VERSION } from "../base/version.js";
import { type AdminPage, type AdminRoutes, createAdminServer } from "../daemon/admin-server.js";
import type { Log } from "../daemon/log.js";
import { Port } from "../daemon/port.js";
import { Problems } from "../daemon/problems.js";
import { Session } from "../kube/session.js";
import { SNAPSHOT_PATH, snapshotPage } from "./explain/snapshot/from-proxy.js";
import { healthPage, isHealthy, kubeProxyPort } from "./health.js";
import { ProxyMetrics } from "./metrics.js";
import { becomeSoleProxy } from "./neighbours/sole-proxy.js";
import { TakeOver } from "./neighbours/take-over.js";
import type { Precedence } from "./nftables/precedence.js";
import { idOf } from "./routing/frontends.js";
import { Plan } from "./routing/plan.js";
import { loopbackFamilies } from "./settings/nodeport-addresses.js";
import { podMatch, type ProxySettings } from "./settings/settings.js";
import type { ProxyStatus } from "./status.js";
import { Dataplane } from "./sync/dataplane.js";
import { routesLoopback, tune } from "./sync/sysctls.js";
import { ProxyInformers, unknownNode } from "./watch/informers.js";
import { TopologyEvents } from "./watch/topology-events.js";

/** The file is missing where the kernel was started without IPv6. */
function kernelFamilies(): readonly Family[] {
  return existsSync("/proc/net/if_inet6") ? FAMILIES : [4];
}

/** The service proxy only wires its stages together: watch/ feeds routing/, nftables/ renders that, and sync/ writes it. */
export class ServiceProxy {
  private readonly families = kernelFamilies();
  readonly problems: Problems;
  /** Warnings of skipped parts are logged like problems, but `status` lists them under `skipped`. */
  private readonly skipWarnings: Problems;
  private readonly plan: Plan;
  private readonly metrics: ProxyMetrics;
  private readonly dataplane: Dataplane;
  private session: Session | undefined;
  private informers: ProxyInformers | undefined;
  private readonly takeOver: TakeOver;
  private hasSynced = false;
  private onFirstSync = (): void => {};

  constructor(
    private readonly settings: ProxySettings,
    private readonly log: Log,
  ) {
    const { families } = this;
    const problems = (this.problems = new Problems(log));
    this.skipWarnings = new Problems(log);
    this.plan = new Plan(unknownNode(settings), families, settings.externalIps);
    const metrics = (this.metrics = new ProxyMetrics(families, this.plan, problems));
    this.dataplane = new Dataplane(this.plan, {
      settings,
      families,
      metrics,
      log,
      problems,
      clusterInfo: () => this.informers as ProxyInformers,
      precedence: () => this.precedence(),
      onSkippedChanged: (keys) => this.reportSkips(keys),
      onFullSync: (tookMs) => this.afterFullSync(tookMs),
    });
    this.takeOver = new TakeOver({
      log,
      problems,
      metricsPort: (onOpen) => this.metricsPort(onOpen),
      firstSync: new Promise((resolve) => (this.onFirstSync = resolve)),
      whyStillNeeded: (isIptablesMode) => this.whatOnlyKubeProxyServes(isIptablesMode),
      onPinChanged: () => this.syncIfReady(),
    });
  }

  async start(): Promise<void> {
    const { settings, log, problems, metrics, dataplane } = this;
    await becomeSoleProxy(problems);
    const options = { log, problems, dialsDirectly: true, onCall: metrics.answered.bind(metrics) };
    const session = (this.session = await Session.open(settings, options));
    const topologyEvents = new TopologyEvents(session.api, log);
    this.informers = new ProxyInformers(session, this.plan, settings, problems, {
      serviceChanged(before, after) {
        metrics.changed("service");
        topologyEvents.serviceChanged(before, after);
      },
      sliceChanged(before, after) {
        metrics.changed("endpoint");
        if (after) dataplane.noteTrigger(before, after);
      },
      changed: (service) => this.syncIfReady(service),
    });
    await dataplane.open();
    this.syncIfReady();
    await Promise.all([this.takeOver.start(), ...this.ports(session).map((port) => port.open())]);
    log.info(
      { node: settings.nodeName, version: VERSION },
      `starting on Node ${settings.nodeName}; no rules change until Services and EndpointSlices are listed`,
    );
  }

  /** The rules stay, so that traffic goes on until the next proxy starts. */
  async stop(): Promise<void> {
    await Promise.all([this.session?.close(), this.dataplane.stop()]);
  }

  private syncIfReady(service?: string): void {
    if (!this.hasSynced && !(this.dataplane.isOpen && this.informers?.haveSynced)) return;
    this.metrics.queued();
    this.dataplane.syncLoop.request(service);
  }

  /** A proxy that cannot follow the API updates its rules no more than one that has stopped. */
  private precedence(): Precedence {
    if (this.takeOver.isPinned) return "pinned";
    return this.informers?.areStale ? "given up" : "leased";
  }

  private whatOnlyKubeProxyServes(isIptablesMode: boolean): string | undefined {
    const [toApi] = this.plan.unservedApiFrontends;
    if (toApi) return `this node reaches the API at ${idOf(toApi)}, which only kube-proxy serves`;
    const servesLoopback = loopbackFamilies(this.settings.nodeportAddresses).includes(4);
    return isIptablesMode && !servesLoopback && this.nodePorts().length > 0 && routesLoopback()
      ? "only kube-proxy serves NodePorts on 127.0.0.1"
      : undefined;
  }

  private afterFullSync(tookMs: number): void {
    const counts = this.counts();
    this.log.info(counts, `synced ${countOf(counts.services, "Service")} in ${formatSeconds(tookMs)}`);
    if (!this.hasSynced) void tune(this.settings, this.log);
    this.hasSynced = true;
    this.onFirstSync();
  }

  private reportSkips(keys: ReadonlySet<string>): void {
    for (const key of keys) {
      const reasons = this.plan.skipped.get(key);
      this.skipWarnings.set(`Service ${key}`, reasons && `part of Service ${key} is skipped: ${reasons.join("; ")}`);
    }
  }

  private metricsPort(onOpen: () => void): Port | undefined {
    const { metricsBindAddress: address } = this.settings;
    const scraping = {
      "/metrics": () => this.metrics.page(),
      "/proxyMode": () => ({ body: "nftables" }),
      "/healthz": () => ({ body: "ok" }),
    };
    return address && kubeProxyPort(address, scraping, "--metrics-bind-address", this.problems, onOpen);
  }

  private ports({ api }: Session): Port[] {
    const { settings, problems, metrics } = this;
    const probe = (path: "healthz" | "livez") => (): AdminPage => {
      const eligible = path === "healthz" ? !this.informers?.node.isLeaving : undefined;
      const page = healthPage(this.dataplane.syncLoop, this.families, Date.now(), eligible);
      metrics.probed(path, page.status ?? 200);
      return page;
    };
    const health = { "/healthz": probe("healthz"), "/livez": probe("livez") };
    // kube-proxy may still hold the other two ports during a migration, so /status and /readyz have a port of their own.
    const admin: AdminRoutes = {
      "/status": () => ({ type: "application/json", body: JSON.stringify(this.status()) }),
      "/readyz": () => (this.hasSynced ? { body: "ok\n" } : { status: 503, body: "not synced yet\n" }),
      "/livez": health["/livez"],
      [SNAPSHOT_PATH]: (request) => snapshotPage(api, request),
    };
    const { healthzBindAddress, proxyAdminListen } = settings;
    return [
      healthzBindAddress && kubeProxyPort(healthzBindAddress, health, "--healthz-bind-address", problems),
      proxyAdminListen &&
        new Port(createAdminServer(admin), proxyAdminListen, problems, { flag: "--proxy-admin-listen" }),
    ].filter((port) => port !== undefined);
  }

  private counts(): ProxyStatus["counts"] {
    const services = [...this.plan.services()];
    const ports = services.flatMap(({ key }) => this.plan.frontendsOf(key).filter(({ kind }) => kind === "ClusterIP"));
    const endpoints = ports.reduce((sum, { backends }) => sum + backends.length, 0);
    return { services: services.length, fronts: this.plan.ownership.count, endpoints };
  }

  private nodePorts(): number[] {
    return [
      ...new Set([...this.plan.services()].flatMap(({ ports }) => ports.flatMap(({ nodePort }) => nodePort ?? []))),
    ];
  }

  private status(): ProxyStatus {
    const { syncLoop } = this.dataplane;
    const pods = podMatch(this.settings, this.informers?.node ?? unknownNode(this.settings));
    return {
      version: VERSION,
      startedAt: new Date(performance.timeOrigin).toISOString(),
      node: this.settings.nodeName,
      synced: this.hasSynced,
      healthy: isHealthy(syncLoop, Date.now()),
      lastSync: syncLoop.lastWrite ?? null,
      counts: this.counts(),
      apiserver: this.session?.healthyApiserver ?? null,
      detectsPodsIn: "link" in pods ? FAMILIES : familiesOf(pods.subnets),
      watchesNodes: this.informers?.watchesNodes ?? false,
      skipped: [...this.plan.skipped].flatMap(([service, reasons]) => reasons.map((reason) => ({ service, reason }))),
      loopbackNodePortsIn: loopbackFamilies(this.settings.nodeportAddresses),
      nodePorts: this.nodePorts(),
      nodePortIps: this.dataplane.nodePortIps(),
      servesExternalIps: this.settings.externalIps,
      unservedApiAddresses: this.plan.unservedApiFrontends.map((each) => ({
        service: each.service.key,
        address: idOf(each),
      })),
      problems: this.problems.list(),
    };
  }
}
