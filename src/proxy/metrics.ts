// The metrics keep kube-proxy's names, so that dashboards and alerts carry over.
import { exponentialBuckets, linearBuckets } from "prom-client";
import type { Family } from "../base/subnet.js";
import { SECOND } from "../base/time/clock.js";
import { MetricsRegistry, one, type Sample } from "../daemon/metrics.js";
import type { Problems } from "../daemon/problems.js";
import type { CompletedCall } from "../failover/call.js";
import type { WriteKind } from "../kernel/nftables/managed-table.js";
import type { Plan } from "./routing/plan.js";

const SYNC = "kubeproxy_sync_proxy_rules";
const BY_FAMILY = ["ip_family"];
const SYNC_BUCKETS = exponentialBuckets(0.001, 2, 15);
const PROGRAMMING_BUCKETS = [
  0.25,
  0.5,
  ...linearBuckets(1, 1, 59),
  ...linearBuckets(60, 5, 12),
  ...linearBuckets(120, 30, 7),
];
const REQUEST_BUCKETS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60];

const label = (family: Family): { ip_family: string } => ({ ip_family: `IPv${family}` });

export class ProxyMetrics extends MetricsRegistry {
  private readonly syncs = this.durations(`${SYNC}_duration_seconds`, "Time that a sync took.");
  private readonly syncsByKind = {
    full: this.durations("kubeproxy_sync_full_proxy_rules_duration_seconds", "Time that a full sync took."),
    partial: this.durations("kubeproxy_sync_partial_proxy_rules_duration_seconds", "Time that a partial sync took."),
  };
  private readonly programming = this.histogram(
    "kubeproxy_network_programming_duration_seconds",
    "Time from a pod's or Service's change to its rules.",
    BY_FAMILY,
    PROGRAMMING_BUCKETS,
  );
  private readonly lastSync = this.gauge(
    `${SYNC}_last_timestamp_seconds`,
    "When the rules were last synced.",
    BY_FAMILY,
  );
  private readonly lastQueued = this.gauge(
    `${SYNC}_last_queued_timestamp_seconds`,
    "When a sync was last requested.",
    BY_FAMILY,
  );
  private readonly syncFailures = this.counter(
    `${SYNC}_nftables_sync_failures_total`,
    "Failed nftables transactions.",
    BY_FAMILY,
  );
  private readonly udpCleanups = this.durations(
    "kubeproxy_conntrack_reconciler_sync_duration_seconds",
    "Time that clearing stale UDP conntrack entries took.",
  );
  private readonly flowsCleared = this.counter(
    "kubeproxy_conntrack_reconciler_deleted_entries_total",
    "Stale UDP conntrack entries deleted.",
    BY_FAMILY,
  );
  private readonly probes = {
    healthz: this.counter("kubeproxy_proxy_healthz_total", "Answers of /healthz.", ["code"]),
    livez: this.counter("kubeproxy_proxy_livez_total", "Answers of /livez.", ["code"]),
  };
  private readonly requests = this.counter("rest_client_requests_total", "API calls.", ["code", "host", "method"]);
  private readonly requestTimes = this.histogram(
    "rest_client_request_duration_seconds",
    "Time that an API call took.",
    ["host", "verb"],
    REQUEST_BUCKETS,
  );
  private readonly changes = { service: { total: 0, pending: 0 }, endpoint: { total: 0, pending: 0 } };

  constructor(
    private readonly families: readonly Family[],
    plan: Plan,
    problems: Problems,
  ) {
    super(problems);
    for (const [kind, tally] of Object.entries(this.changes)) {
      this.counter(
        `${SYNC}_${kind}_changes_total`,
        `${kind === "service" ? "Service" : "EndpointSlice"} changes seen.`,
        [],
        one(() => tally.total),
      );
      this.gauge(
        `${SYNC}_${kind}_changes_pending`,
        "Changes that no sync has taken yet.",
        [],
        one(() => tally.pending),
      );
    }
    this.gauge(
      `${SYNC}_no_local_endpoints_total`,
      "Service ports with a Local policy and no endpoint on this node.",
      ["traffic_policy", ...BY_FAMILY],
      () => families.flatMap((family) => withoutLocalEndpoints(plan, family)),
    );
    this.gauge(
      "kubemoor_proxy_skipped_services",
      "Services with an address, port or annotation that is skipped.",
      [],
      one(() => plan.skipped.size),
    );
    for (const family of families) this.syncFailures.inc(label(family), 0);
  }

  changed(kind: "service" | "endpoint"): void {
    this.changes[kind].total++;
    this.changes[kind].pending++;
  }

  queued(): void {
    for (const family of this.families) this.lastQueued.setToCurrentTime(label(family));
  }

  syncStarted(): void {
    this.changes.service.pending = this.changes.endpoint.pending = 0;
  }

  /** One sync covers both IP families, so it counts for each. */
  synced(kind: WriteKind, tookMs: number): void {
    for (const labels of this.families.map(label)) {
      this.lastSync.setToCurrentTime(labels);
      if (kind === "none") continue;
      for (const histogram of [this.syncs, this.syncsByKind[kind === "partial" ? kind : "full"]])
        histogram.observe(labels, tookMs / SECOND);
    }
  }

  syncFailed(): void {
    for (const family of this.families) this.syncFailures.inc(label(family));
  }

  programmed(family: Family, tookMs: number): void {
    this.programming.observe(label(family), Math.max(0, tookMs) / SECOND);
  }

  cleaned(family: Family, flows: number, tookMs: number): void {
    this.udpCleanups.observe(label(family), tookMs / SECOND);
    this.flowsCleared.inc(label(family), flows);
  }

  probed(path: "healthz" | "livez", code: number): void {
    this.probes[path].inc({ code });
  }

  answered({ method, status, address, tookMs }: CompletedCall): void {
    this.requests.inc({ code: status, host: address, method });
    this.requestTimes.observe({ host: address, verb: method }, tookMs / SECOND);
  }

  private durations(name: string, help: string): ReturnType<MetricsRegistry["histogram"]> {
    return this.histogram(name, help, BY_FAMILY, SYNC_BUCKETS);
  }
}

function withoutLocalEndpoints(plan: Plan, family: Family): Sample[] {
  const ports = { internal: new Set<object>(), external: new Set<object>() };
  for (const { key, internalPolicy, externalPolicy } of plan.services()) {
    if (internalPolicy !== "Local" && externalPolicy !== "Local") continue;
    for (const { kind, route, servicePort, ...frontend } of plan.frontendsOf(key)) {
      const isDropped = route.choice.backends.length === 0 && route.choice.otherwise === "drop";
      if (isDropped && frontend.family === family)
        ports[kind === "ClusterIP" ? "internal" : "external"].add(servicePort);
    }
  }
  return Object.entries(ports).map(([policy, { size }]) => [{ traffic_policy: policy, ...label(family) }, size]);
}
