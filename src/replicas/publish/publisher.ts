import { isDeepStrictEqual } from "node:util";
import { hasStatusCode } from "../../api/errors.js";
import {
  API_VERSION,
  type ApiServerReplica,
  CONTROL_PLANE_NAME,
  CONTROL_PLANES,
  type ControlPlane,
  isForgotten,
  replicaObjectName,
  REPLICAS,
} from "../../api/kubemoor.js";
import type { Condition } from "../../api/objects.js";
import { parseServer } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { SECOND, systemClock } from "../../base/time/clock.js";
import { parseDuration } from "../../base/time/duration.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import { recordEvent } from "../../kube/events.js";
import type { Session } from "../../kube/session.js";
import { Collector, DEFAULT_FORGET_AFTER_MS } from "../collector.js";
import { ReplicaContainer } from "../contain/container.js";
import { containedForWebhooks } from "../drains-in-force.js";
import type { ExpectedReplica } from "../observe/replica-list.js";
import { summarise } from "../summary.js";
import { controlPlaneStatus } from "./control-plane-status.js";
import { replicaStatus } from "./replica-status.js";

/** Proof of a fault takes three rounds, which must fit into the 45 s in which its clients are to be elsewhere. */
const CLOSE_INTERVAL_MS = 3 * SECOND;

interface PublisherOptions {
  readonly intervalMs: number;
  readonly log: Log;
  readonly problems: Problems;
}

/** Keeps an APIServerReplica for each replica, and the ControlPlane. It writes only what has changed. */
export class ReplicaPublisher {
  /** The controller's metrics show these two, as they were last published. */
  status: ControlPlane["status"];
  replicas: readonly ApiServerReplica[] = [];
  private isClosed = false;
  private readonly collector: Collector;
  private readonly container: ReplicaContainer;
  private readonly task = new PeriodicTask(systemClock, () => this.publishOnce());

  constructor(
    private readonly session: Session,
    private readonly options: PublisherOptions,
  ) {
    this.collector = new Collector(session);
    this.container = new ReplicaContainer(session, this.collector.webhooks, options);
    void this.task.run();
  }

  close(): void {
    this.isClosed = true;
    void this.task.stop().then(() => this.collector.close());
  }

  private async publishOnce(): Promise<number> {
    const { problems, intervalMs } = this.options;
    try {
      const controlPlane = await this.getOrCreateControlPlane();
      if (controlPlane) await this.publish(controlPlane);
      problems.set(
        "replicas",
        controlPlane
          ? undefined
          : "kubemoor's CRDs are not installed, so replicas are not published; apply the output of kubemoor manifests crds",
      );
    } catch (error) {
      const wasEdited = hasStatusCode(error, 409);
      if (!wasEdited && !this.isClosed)
        problems.set(
          "replicas",
          `cannot publish the replicas, so the ControlPlane and APIServerReplicas may be out of date: ${messageOf(error)}`,
        );
    }
    return this.container.wantsEvidence ? Math.min(intervalMs, CLOSE_INTERVAL_MS) : intervalMs;
  }

  private async getOrCreateControlPlane(): Promise<ControlPlane | undefined> {
    const { api } = this.session;
    const unlessMissing = (error: unknown): undefined => {
      if (!hasStatusCode(error, 404)) throw error;
    };
    const fresh = { apiVersion: API_VERSION, kind: "ControlPlane", metadata: { name: CONTROL_PLANE_NAME }, spec: {} };
    return (
      (await api.get<ControlPlane>(`${CONTROL_PLANES}/${CONTROL_PLANE_NAME}`).catch(unlessMissing)) ??
      api.create(CONTROL_PLANES, fresh).catch(unlessMissing)
    );
  }

  private async publish(controlPlane: ControlPlane): Promise<void> {
    const { api } = this.session;
    const forgetAfterMs = controlPlane.spec?.forgetAfter
      ? parseDuration(controlPlane.spec.forgetAfter)
      : DEFAULT_FORGET_AFTER_MS;
    const all = (await api.list<ApiServerReplica>(REPLICAS)).items;
    const existing = all.filter(({ metadata }) => !isForgotten(metadata));
    const collected = await this.collector.collect({
      known: this.readKnown(existing),
      forgetAfterMs,
      isContinuous: true,
      contained: containedForWebhooks(existing),
    });
    if (this.isClosed) return;
    const now = Date.now();

    const kept: ApiServerReplica[] = [];
    for (const member of collected.members) {
      const forgotten = all.find(({ metadata, spec }) => spec.address === member.address && isForgotten(metadata));
      if (forgotten && !member.isListed) continue;
      if (forgotten)
        await this.delete(forgotten, `${member.name} was forgotten, and is in the kubernetes endpoints again`);
      const found = existing.find(({ spec }) => spec.address === member.address);
      const status = replicaStatus(
        member,
        collected.observations.find(({ address }) => address === member.address),
        found?.status,
        now,
      );
      // A drained replica is down on purpose, and must still be drained when it comes back.
      if (
        found &&
        member.state === "unreachable" &&
        !member.isListed &&
        !found.spec.drained &&
        now - Date.parse(status.since) > forgetAfterMs
      ) {
        await this.delete(
          found,
          `${member.name} has been unreachable since ${status.since}, and is not in the kubernetes endpoints`,
        );
        continue;
      }
      const metadata = { name: replicaObjectName(member.client.endpoint) };
      const object =
        found ??
        (await api.create(REPLICAS, {
          apiVersion: API_VERSION,
          kind: "APIServerReplica",
          metadata,
          spec: { address: member.address },
        }));
      kept.push(await this.writeStatus(REPLICAS, object, status));
    }

    await this.container.review(kept, collected, controlPlane.spec);
    const status = controlPlaneStatus(
      controlPlane,
      summarise(collected, controlPlane.spec?.ignore ?? []),
      kept.flatMap((each) => each.status ?? []),
      now,
    );
    await this.writeStatus(CONTROL_PLANES, controlPlane, status);
    [this.status, this.replicas] = [status, kept];
    for (const condition of status.conditions) await this.recordTransition(controlPlane, condition);
  }

  private async delete({ metadata, status }: ApiServerReplica, reason: string): Promise<void> {
    await this.session.api.delete(`${REPLICAS}/${metadata.name}`, {
      preconditions: { resourceVersion: metadata.resourceVersion },
    });
    this.options.log.info({ replica: status?.name }, `deleted APIServerReplica ${metadata.name}: ${reason}`);
  }

  /** The CRD's pattern lets through some addresses that are none, and such an object must harm only itself. */
  private readKnown(objects: readonly ApiServerReplica[]): ExpectedReplica[] {
    const skipped: string[] = [];
    const known = objects.flatMap((object) => {
      try {
        return toExpectedMember(object);
      } catch (error) {
        skipped.push(`APIServerReplica ${object.metadata.name} is skipped, and should be deleted: ${messageOf(error)}`);
        return [];
      }
    });
    this.options.problems.set("APIServerReplicas", skipped.join("; ") || undefined);
    return known;
  }

  private async writeStatus<T extends ApiServerReplica | ControlPlane>(
    path: string,
    object: T,
    status: T["status"],
  ): Promise<T> {
    // A round trip through JSON drops the undefined fields, which the stored status lacks too.
    if (isDeepStrictEqual(JSON.parse(JSON.stringify(status)), object.status)) return object;
    return this.session.api.replace(`${path}/${object.metadata.name}/status`, { ...object, status });
  }

  /** Logs and records an Event when a condition starts or stops differing. One within `spec.gracePeriod` gets neither. */
  private async recordTransition(
    { metadata, status }: ControlPlane,
    { type, reason, message, lastTransitionTime }: Condition,
  ): Promise<void> {
    const before = status?.conditions.find((each) => each.type === type);
    const isWarning = reason === "Differs";
    if (isWarning ? before?.reason === reason && before.message === message : before?.reason !== "Differs") return;
    const note = `${type}: ${message || "the replicas no longer differ"}`;
    this.options.log[isWarning ? "warn" : "info"]({ condition: type, reason }, note);
    const regarding = { apiVersion: API_VERSION, kind: "ControlPlane", name: CONTROL_PLANE_NAME, uid: metadata.uid };
    await recordEvent(this.session.api, "controller", regarding, {
      type: isWarning ? "Warning" : "Normal",
      reason: reason ?? "",
      note,
      occasion: lastTransitionTime,
    });
  }
}

function toExpectedMember({ spec, status }: ApiServerReplica): ExpectedReplica {
  const range =
    status?.serviceRange && status.startedAt
      ? { startedAt: Date.parse(status.startedAt), value: status.serviceRange }
      : undefined;
  return { endpoint: parseServer(spec.address), name: status?.name, range };
}
