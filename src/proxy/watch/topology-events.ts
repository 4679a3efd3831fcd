import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import type { Log } from "../../daemon/log.js";
import type { ApiClient } from "../../kube/api-client.js";
import { recordEvent } from "../../kube/events.js";
import type { Service } from "./service.js";
import { describeFallback } from "./topology.js";

/** Every node sees an invalid annotation at the same moment, so each waits a random part of this before its Event. */
const MAX_JITTER_MS = 2 * SECOND;
/** Sending this many takes a minute or two. `kubemoor status` lists every invalid annotation, with or without an Event. */
const MAX_QUEUED = 100;

/** Records an Event for an invalid topology annotation, since a Service's owner rarely reads a node's log. */
export class TopologyEvents {
  private readonly queue = new Map<string, Service>();

  constructor(
    private readonly api: ApiClient,
    private readonly log: Log,
  ) {}

  serviceChanged(before: Service | undefined, after: Service | undefined): void {
    if (!after?.topologyError || after.topologyError === before?.topologyError) return;
    if (this.queue.size >= MAX_QUEUED && !this.queue.has(after.key))
      return this.log.warn(
        {},
        `no Event is recorded for Service ${after.key}, since ${MAX_QUEUED} are waiting already`,
      );
    const isIdle = this.queue.size === 0;
    this.queue.set(after.key, after);
    if (isIdle) void this.send();
  }

  private async send(): Promise<void> {
    for (const key of this.queue.keys()) {
      await sleep(Math.random() * MAX_JITTER_MS);
      const service = this.queue.get(key) as Service;
      const { name = "", namespace, uid } = service.metadata;
      const note = `${service.topologyError}. The Service is routed ${describeFallback(service.topology)}.`;
      await recordEvent(
        this.api,
        "proxy",
        { apiVersion: "v1", kind: "Service", name, namespace, uid },
        { type: "Warning", reason: "InvalidTopology", note },
      ).catch((error: unknown) => this.log.warn({}, `cannot record an Event for Service ${key}: ${messageOf(error)}`));
      const latest = this.queue.get(key);
      this.queue.delete(key);
      if (latest && latest !== service) this.queue.set(key, latest);
    }
  }
}
