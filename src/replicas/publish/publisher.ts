import { isDeepStrictEqual } from "node:util";
import { hasStatusCode } from "../../api/errors.js";
import {
  API_VERSION,
  type ApiServerReplica,
  CONTROL_PLANE_NAME,
  CONTROL_PLANES,
  type ControlPlane,
  replicaObjectName,
  REPLICAS,
} from "../../api/kubemoor.js";
import type { Condition } from "../../api/objects.js";
import { parseServer } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { systemClock } from "../../base/time/clock.js";
import { parseDuration } from "../../base/time/duration.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import { recordEvent } from "../../kube/events.js";
import type { Session } from "../../kube/session.js";
import { Collector, DEFAULT_FORGET_AFTER_MS, type KnownReplica } from "../collector.js";
import { summarise } from "../summary.js";
import { controlPlaneStatus, replicaStatus } from "./statuses.js";

export interface PublisherOptions {
  readonly intervalMs: number;
  readonly log: Log;
  readonly problems: Problems;
}

/** Keeps an APIServerReplica for each replica, and the ControlPlane. It writes only what has changed, and never a drain. */
export class ReplicaPublisher {
  /** As last published, for metrics. */
  status: ControlPlane["status"];
  replicas: readonly ApiServerReplica[] = [];
  private isClosed = false;
  private readonly collector: Collector;
  private readonly task = new PeriodicTask(systemClock, () => this.turn());

  constructor(
    private readonly session: Session,
    private readonly options: PublisherOptions,
  ) {
    this.collector = new Collector(session);
    void this.task.run();
  }

  close(): void {
    this.isClosed = true;
    void this.task.stop().then(() => this.collector.close());
  }

  private async turn(): Promise<number> {
    const { problems, intervalMs } = this.options;
    try {
      const plane = await this.controlPlane();
      if (plane) await this.publish(plane);
      problems.set("replicas", plane ? undefined : "kubemoor's CRDs are not installed, so replicas are not published");
    } catch (error) {
      const wasEdited = hasStatusCode(error, 409);
      if (!wasEdited && !this.isClosed) problems.set("replicas", `cannot publish the replicas: ${messageOf(error)}`);
    }
    return intervalMs;
  }

  private async controlPlane(): Promise<ControlPlane | undefined> {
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

  private async publish(plane: ControlPlane): Promise<void> {
    const { api } = this.session;
    const forgetAfterMs = plane.spec?.forgetAfter ? parseDuration(plane.spec.forgetAfter) : DEFAULT_FORGET_AFTER_MS;
    const existing = (await api.list<ApiServerReplica>(REPLICAS)).items;
    const survey = await this.collector.survey({ known: existing.map(knownOf), forgetAfterMs });
    if (this.isClosed) return;
    const now = Date.now();

    const kept: ApiServerReplica[] = [];
    for (const member of survey.members) {
      const found = existing.find(({ spec }) => spec.address === member.address);
      const status = replicaStatus(
        member,
        survey.observations.find(({ address }) => address === member.address),
        found?.status,
        now,
      );
      // A drained one is down on purpose, and must still be drained when it comes back.
      if (
        found &&
        member.state === "unreachable" &&
        !member.isListed &&
        !found.spec.drained &&
        now - Date.parse(status.since) > forgetAfterMs
      ) {
        await api.delete(`${REPLICAS}/${found.metadata.name}`, {
          preconditions: { resourceVersion: found.metadata.resourceVersion },
        });
        this.options.log.info({ replica: member.name }, `${member.name} has departed`);
        continue;
      }
      const metadata = { name: replicaObjectName(member.line.endpoint) };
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

    const status = controlPlaneStatus(
      plane,
      summarise(survey, plane.spec?.ignore ?? []),
      kept.flatMap((each) => each.status ?? []),
      now,
    );
    await this.writeStatus(CONTROL_PLANES, plane, status);
    [this.status, this.replicas] = [status, kept];
    for (const condition of status.conditions) await this.announce(plane, condition);
  }

  private async writeStatus<T extends ApiServerReplica | ControlPlane>(
    path: string,
    object: T,
    status: T["status"],
  ): Promise<T> {
    // Through JSON, which drops what is undefined, as the stored one has.
    if (isDeepStrictEqual(JSON.parse(JSON.stringify(status)), object.status)) return object;
    return this.session.api.replace(`${path}/${object.metadata.name}/status`, { ...object, status });
  }

  /** Only a difference that is past its grace is a warning. */
  private async announce(
    { metadata, status }: ControlPlane,
    { type, reason, message, lastTransitionTime }: Condition,
  ): Promise<void> {
    const before = status?.conditions.find((each) => each.type === type);
    const isWarning = reason === "Differs";
    if (isWarning ? before?.reason === reason && before.message === message : before?.reason !== "Differs") return;
    const note = `${type}: ${message || "fine again"}`;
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

function knownOf({ spec, status }: ApiServerReplica): KnownReplica {
  const range =
    status?.serviceRange && status.startedAt
      ? { startedAt: Date.parse(status.startedAt), value: status.serviceRange }
      : undefined;
  return { endpoint: parseServer(spec.address), name: status?.name, range };
}
