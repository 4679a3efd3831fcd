import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { SECOND } from "../base/time/clock.js";
import { VERSION } from "../base/version.js";
import type { AdminPage } from "./admin-server.js";
import type { Problems } from "./problems.js";

export type Sample = readonly [labels: Record<string, string>, value: number];

/** Samples for a metric that has no labels. */
export const one = (value: () => number) => (): Sample[] => [[{}, value()]];

/** A daemon's metrics. Those given `samples` are read when scraped, so an object that has gone leaves no series behind. */
export class MetricsRegistry {
  private readonly registry = new Registry();

  constructor(problems: Problems) {
    this.gauge("kubemoor_problem_since_seconds", "When each present problem began.", ["topic", "affects_traffic"], () =>
      problems
        .list()
        .map(({ topic, since, affectsTraffic }) => [
          { topic, affects_traffic: String(affectsTraffic) },
          Date.parse(since) / SECOND,
        ]),
    );
    this.gauge("kubemoor_build_info", "Always 1.", ["version"], () => [[{ version: VERSION }, 1]]);
    this.gauge("process_resident_memory_bytes", "Resident memory.", [], one(process.memoryUsage.rss));
    const startedAt = Math.round(performance.timeOrigin / SECOND);
    this.gauge("process_start_time_seconds", "When the process started.", []).set(startedAt);
    const cpuSeconds = (): number => (process.cpuUsage().user + process.cpuUsage().system) / 1e6;
    this.counter("process_cpu_seconds_total", "User and system CPU time.", [], one(cpuSeconds));
  }

  async page(): Promise<AdminPage> {
    return { type: this.registry.contentType, body: await this.registry.metrics() };
  }

  gauge(name: string, help: string, labelNames: string[], samples?: () => Sample[]): Gauge {
    const collect = samples && ((): void => refill(gauge, samples()));
    const gauge: Gauge = new Gauge({ name, help, labelNames, registers: [this.registry], collect });
    return gauge;
  }

  counter(name: string, help: string, labelNames: string[], samples?: () => Sample[]): Counter {
    const collect = samples && ((): void => refill(counter, samples()));
    const counter: Counter = new Counter({ name, help, labelNames, registers: [this.registry], collect });
    return counter;
  }

  histogram(name: string, help: string, labelNames: string[], buckets: number[]): Histogram {
    return new Histogram({ name, help, labelNames, buckets, registers: [this.registry] });
  }
}

function refill(metric: Gauge | Counter, samples: readonly Sample[]): void {
  metric.reset();
  for (const [labels, value] of samples) {
    if (!Number.isNaN(value)) metric.inc(labels, value);
  }
}
