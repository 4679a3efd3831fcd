import { existsSync } from "node:fs";
import { createAdminServer, type Page } from "../base/admin-server.js";
import { formatSeconds } from "../base/duration.js";
import { Port } from "../base/listen.js";
import { type Log, Problems } from "../base/log.js";
import { FAMILIES, familiesOf, type Family } from "../base/subnet.js";
import { VERSION } from "../base/version.js";
import { openSession, type Session } from "../client/session.js";
import { Dataplane } from "./dataplane.js";
import { healthPage, isHealthy, kubeProxyPort } from "./health.js";
import { ProxyMetrics } from "./metrics.js";
import { Plan } from "./plan.js";
import { podMatch, type ProxySettings } from "./settings.js";
import { Sources, unknownNode } from "./sources.js";
import type { ProxyStatus } from "./status.js";
import { tune } from "./tuning.js";
import { Warnings } from "./warnings.js";

/** The file is missing where the kernel was started without IPv6. */
function kernelFamilies(): readonly Family[] {
  return existsSync("/proc/net/if_inet6") ? FAMILIES : [4];
}

/** The service proxy. This class only wires the parts together. */
export class ServiceProxy {
  private readonly families = kernelFamilies();
  private readonly problems: Problems;
  private readonly skips: Problems;
  private readonly plan: Plan;
  private readonly metrics: ProxyMetrics;
  private readonly dataplane: Dataplane;
  private session: Session | undefined;
  private sources: Sources | undefined;
  private hasSynced = false;

  constructor(
    private readonly settings: ProxySettings,
    private readonly log: Log,
  ) {
    const { families } = this;
    const problems = (this.problems = new Problems(log));
    this.skips = new Problems(log);
    this.plan = new Plan(unknownNode(settings), families);
    const metrics = (this.metrics = new ProxyMetrics(families, this.plan));
    this.dataplane = new Dataplane(this.plan, {
      settings,
      families,
      metrics,
      log,
      problems,
      facts: () => this.sources as Sources,
      reviewed: (keys) => this.reportSkips(keys),
      rewritten: (tookMs) => this.rewritten(tookMs),
    });
  }

  async start(): Promise<void> {
    const { settings, log, problems, metrics, dataplane } = this;
    const options = { log, problems, onAnswer: metrics.answered.bind(metrics) };
    this.session = await openSession(settings, options);
    const warnings = new Warnings(this.session.api, log);
    this.sources = new Sources(this.session.link, this.plan, settings, problems, {
      serviceChanged(before, after) {
        metrics.changed("service");
        warnings.serviceChanged(before, after);
      },
      sliceChanged(before, after) {
        metrics.changed("endpoint");
        if (after) dataplane.noteTrigger(before, after);
      },
      changed: () => this.syncIfReady(),
    });
    await dataplane.open();
    this.syncIfReady();
    await Promise.all(this.ports().map((port) => port.open()));
    log.info({ node: settings.nodeName, version: VERSION }, `proxying for ${settings.nodeName}; listing Services`);
  }

  /** The rules stay, so that traffic goes on until the next proxy starts. */
  async stop(): Promise<void> {
    await Promise.all([this.session?.link.close(), this.dataplane.syncer.stop()]);
  }

  private syncIfReady(): void {
    if (!this.hasSynced && !(this.dataplane.isOpen && this.sources?.areComplete)) return;
    this.metrics.queued();
    this.dataplane.syncer.request();
  }

  private rewritten(tookMs: number): void {
    const counts = this.counts();
    this.log.info(counts, `synced ${counts.services} Services in ${formatSeconds(tookMs)}`);
    if (!this.hasSynced) void tune(this.settings, this.log);
    this.hasSynced = true;
  }

  private reportSkips(keys: ReadonlySet<string>): void {
    for (const key of keys) {
      const reasons = this.plan.skipped.get(key);
      this.skips.set(`Service ${key}`, reasons && `part of Service ${key} is skipped: ${reasons.join("; ")}`);
    }
  }

  private ports(): Port[] {
    const { settings, problems, metrics } = this;
    const probe = (path: "healthz" | "livez") => (): Page => {
      const eligible = path === "healthz" ? !this.sources?.node.isLeaving : undefined;
      const page = healthPage(this.dataplane.syncer, this.families, Date.now(), eligible);
      metrics.probed(path, page.status ?? 200);
      return page;
    };
    const health = { "/healthz": probe("healthz"), "/livez": probe("livez") };
    const scraping = {
      "/metrics": () => metrics.page(),
      "/proxyMode": () => ({ body: "nftables" }),
      "/healthz": () => ({ body: "ok" }),
    };
    // kube-proxy may still hold the other two ports, so what an operator needs during a take-over has its own.
    const admin = {
      "/status": () => ({ type: "application/json", body: JSON.stringify(this.status()) }),
      "/readyz": () => (this.hasSynced ? { body: "ok\n" } : { status: 503, body: "not synced yet\n" }),
      "/livez": health["/livez"],
    };
    const { healthzBindAddress, metricsBindAddress, proxyAdminListen } = settings;
    return [
      healthzBindAddress && kubeProxyPort(healthzBindAddress, health, "--healthz-bind-address", problems),
      metricsBindAddress && kubeProxyPort(metricsBindAddress, scraping, "--metrics-bind-address", problems),
      proxyAdminListen &&
        new Port(createAdminServer(admin), proxyAdminListen, problems, { flag: "--proxy-admin-listen" }),
    ].filter((port) => port !== undefined);
  }

  private counts(): ProxyStatus["counts"] {
    const services = [...this.plan.services()];
    const ports = services.flatMap(({ key }) => this.plan.frontsOf(key).filter(({ kind }) => kind === "ClusterIP"));
    const endpoints = ports.reduce((sum, { backends }) => sum + backends.length, 0);
    return { services: services.length, fronts: this.plan.claims.count, endpoints };
  }

  private status(): ProxyStatus {
    const { syncer } = this.dataplane;
    const pods = podMatch(this.settings, this.sources?.node ?? unknownNode(this.settings));
    return {
      version: VERSION,
      startedAt: new Date(performance.timeOrigin).toISOString(),
      node: this.settings.nodeName,
      synced: this.hasSynced,
      healthy: isHealthy(syncer, Date.now()),
      lastSync: syncer.lastWrite ?? null,
      counts: this.counts(),
      apiserver: this.session?.link.replicas().find(({ state }) => state === "healthy")?.address ?? null,
      detectsPodsIn: "link" in pods ? FAMILIES : familiesOf(pods.subnets),
      watchesNodes: this.sources?.labels.isWatching ?? false,
      skipped: [...this.plan.skipped].flatMap(([service, reasons]) => reasons.map((reason) => ({ service, reason }))),
      problems: this.problems.list(),
    };
  }
}
