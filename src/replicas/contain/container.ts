// Keeps clients off a replica that is ready and wrong. It weighs one round's evidence, and carries out what decide.ts makes of it.
import { type Containment, containmentAnnotation, readContainment } from "../../api/annotations/containment.js";
import { readMaintenance } from "../../api/annotations/maintenance.js";
import { API_VERSION, type ApiServerReplica, type ControlPlane, REPLICAS } from "../../api/kubemoor.js";
import { messageOf } from "../../base/errors.js";
import { foregroundClock, MINUTE } from "../../base/time/clock.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import { recordEvent } from "../../kube/events.js";
import type { Session } from "../../kube/session.js";
import type { Collected } from "../collector.js";
import type { WebhookEvidence } from "../compare/webhooks.js";
import { isIgnored } from "../ignore.js";
import { type ContainmentChange, type JudgedReplica, planContainment, type ReplicaFault } from "./decide.js";

/** A drained replica that has failed a call this recently needs no trial to show that it still does. */
const STILL_FAILING_MS = MINUTE;
const DIVERGED: ReplicaFault = {
  topic: "cluster",
  subject: "etcd",
  reason: "its etcd has diverged from the majority's",
};

export class ReplicaContainer {
  /** `diverged` names the replicas that had diverged in the last round, since one round alone is not acted on. */
  private diverged: readonly string[] = [];
  private isConfirming = false;
  private wereDrained: ReadonlySet<string> = new Set();

  constructor(
    private readonly session: Session,
    private readonly webhooks: WebhookEvidence,
    private readonly reporting: { readonly log: Log; readonly problems: Problems },
  ) {}

  /** The next round should come soon. */
  get wantsEvidence(): boolean {
    return this.isConfirming || this.webhooks.wantsSamples;
  }

  /** `objects` are those of all known replicas, each with its status. */
  async review(objects: readonly ApiServerReplica[], collected: Collected, spec: ControlPlane["spec"]): Promise<void> {
    const { ignore = [], containment: isOn = true } = spec ?? {};
    this.forgetUndrained(objects);

    const { diverged = [], agreeing = [] } = collected.etcds ?? {};
    const confirmed =
      2 * agreeing.length > objects.length ? diverged.filter((name) => this.diverged.includes(name)) : [];
    this.isConfirming = diverged.some((name) => !this.diverged.includes(name));
    this.diverged = diverged;

    const judge = ({ metadata, spec: { address, drained }, status }: ApiServerReplica): JudgedReplica => {
      const [name = address, record] = [status?.name, readContainment(metadata)];
      const faults = [...(confirmed.includes(name) ? [DIVERGED] : []), ...this.webhookFaultsOf(address)];
      const sharesEtcd = agreeing.includes(name) && 2 * agreeing.length > objects.length;
      return {
        name,
        isReady: status?.state === "ready",
        isDrained: drained ?? false,
        isInMaintenance: drained === true && readMaintenance(metadata) !== undefined,
        record,
        fault: faults.find((fault) => !isIgnored(fault, ignore)),
        recordedFault: record && isIgnored(record, ignore) ? "cured" : this.stateOf(record, address, sharesEtcd),
      };
    };
    const judged = objects.map(judge);
    const { changes, refusals } = planContainment(judged, isOn, Date.now());
    const failures = [];
    for (const [index, object] of objects.entries()) {
      const change = changes.find(({ name }) => name === judged[index]?.name);
      const failure = change && (await this.apply(object, change).catch(messageOf));
      if (failure) failures.push(`the drain of ${change.name} cannot be changed: ${failure}`);
    }
    failures.push(...(await this.tellDiverged(objects, changes, collected)));
    this.reporting.problems.set("containment", [...refusals, ...failures].join("; ") || undefined);
  }

  /** An operator who undrains a replica has as a rule just repaired it. */
  private forgetUndrained(objects: readonly ApiServerReplica[]): void {
    const drained = new Set(objects.filter(({ spec }) => spec.drained).map(({ spec }) => spec.address));
    for (const address of this.wereDrained) if (!drained.has(address)) this.webhooks.forget(address);
    this.wereDrained = drained;
  }

  private webhookFaultsOf(address: string): ReplicaFault[] {
    return this.webhooks.proven
      .filter(({ replica }) => replica.address === address)
      .map(({ webhook }) => ({
        topic: "webhooks",
        subject: webhook,
        reason: `it alone cannot reach the webhook ${webhook}`,
      }));
  }

  private stateOf(
    record: Containment | undefined,
    address: string,
    sharesEtcd: boolean,
  ): JudgedReplica["recordedFault"] {
    if (record?.topic !== "webhooks") return sharesEtcd ? "cured" : "unknown";
    const { answeredAt, failedAt } = this.webhooks.outcomeOf(record.subject, address);
    if (answeredAt > failedAt) return "cured";
    return foregroundClock.now() - failedAt < STILL_FAILING_MS ? "lasts" : "unknown";
  }

  /** The write is refused if an operator has changed the object since it was read. */
  private async apply(
    { metadata, spec }: ApiServerReplica,
    { name, drained, record, event }: ContainmentChange,
  ): Promise<undefined> {
    const { api } = this.session;
    await api.patch(`${REPLICAS}/${metadata.name}`, {
      metadata: { resourceVersion: metadata.resourceVersion, annotations: containmentAnnotation(record) },
      spec: { drained },
    });
    if (!drained) this.webhooks.forget(spec.address);
    if (!event) return;
    const isWarning = event.reason === "Drained";
    this.reporting.log[isWarning ? "warn" : "info"]({ replica: name }, event.note);
    const regarding = {
      apiVersion: API_VERSION,
      kind: "APIServerReplica",
      name: metadata.name ?? "",
      uid: metadata.uid,
    };
    await recordEvent(api, "controller", regarding, {
      ...event,
      type: isWarning ? "Warning" : "Normal",
      occasion: metadata.resourceVersion,
    });
  }

  /** Clients read drains through the replica that they use, so one that has an etcd of its own must be told in every round. */
  private async tellDiverged(
    objects: readonly ApiServerReplica[],
    changes: readonly ContainmentChange[],
    { members }: Collected,
  ): Promise<string[]> {
    const failures = objects.map(async ({ metadata, spec, status }) => {
      const change = changes.find(({ name }) => name === status?.name);
      const record = change ? change.record : spec.drained && readContainment(metadata);
      const client = members.find(
        ({ address, name }) => address === spec.address && this.diverged.includes(name),
      )?.client;
      if (!client || !record || record.isOnTrial) return [];
      const own = { name: metadata.name, annotations: containmentAnnotation(record) };
      const wanted = {
        apiVersion: API_VERSION,
        kind: "APIServerReplica",
        metadata: own,
        spec: { ...spec, drained: true },
      };
      const patched = await client.readJson(`${REPLICAS}/${metadata.name}`, "patch apiserverreplicas", {
        patch: wanted,
      });
      const { unknown } =
        patched.status === 404
          ? await client.readJson(REPLICAS, "create apiserverreplicas", { post: wanted })
          : patched;
      return unknown
        ? `the clients of ${status?.name} cannot be told to leave it, so stop that apiserver: ${unknown}`
        : [];
    });
    return (await Promise.all(failures)).flat();
  }
}
