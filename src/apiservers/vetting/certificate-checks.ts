import { describeRefusal, type HandshakeOutcome, type ServedCertificate } from "../../api/served-certificate.js";
import { messageOf } from "../../base/errors.js";
import { type Clock, jitter, type Random, SECOND, Timer } from "../../base/time/clock.js";
import type { Replica } from "../health/replica.js";
import { isOut } from "../picker/order.js";
import type { Picker } from "../picker/picker.js";
import { type ClientName, type HandshakeRecord, nextHandshakeAt, objectionTo } from "./certificate-verdict.js";

const INTERVAL_SPREAD = 0.2;
/** The wall clock can jump, as after a laptop's sleep, and no timer would notice. */
const REVIEW_MS = 10 * SECOND;

export interface CertificateChecksContext {
  readonly picker: Picker;
  readonly clock: Clock;
  readonly random: Random;
  clientNames(): readonly ClientName[];
  /** Makes one TLS handshake, whose outcome must reach `note`. It rejects if the handshake got no verdict on the certificate. */
  handshake(replica: Replica): Promise<void>;
}

/** Probes ride connections that stay open, so they cannot see a certificate go bad. This looks at each as a new client would. */
export class CertificateChecks {
  private readonly records = new WeakMap<Replica, HandshakeRecord>();
  private readonly running = new Set<Replica>();
  /** The latest handshake with each of these broke or timed out. */
  private readonly broken = new WeakSet<Replica>();
  private readonly timer: Timer;
  private readonly stretch: number;
  private closed = false;

  constructor(private readonly context: CertificateChecksContext) {
    this.timer = new Timer(context.clock);
    this.stretch = jitter(1, INTERVAL_SPREAD, context.random);
    context.picker
      .on("order", () => this.review())
      .on("failed handshake", (replica) => {
        this.recordOf(replica).hasFailedClient = true;
        this.report([replica]);
      });
  }

  certificateOf(replica: Replica | undefined): ServedCertificate | undefined {
    return replica && this.records.get(replica)?.certificate;
  }

  /** Takes in any handshake that this process has made with the replica. */
  note(replica: Replica, outcome: HandshakeOutcome): void {
    const record = this.recordOf(replica);
    record.checkedAt = this.context.clock.now();
    this.broken.delete(replica);
    const isNews = !record.failure;
    record.isReported = false;
    if ("certificate" in outcome) {
      record.certificate = outcome.certificate;
      record.failure = undefined;
      return this.review();
    }
    record.failure = { state: "untrusted", reason: describeRefusal(outcome.refusal) };
    // Certificates are issued together, and so go bad together.
    this.report(isNews ? this.context.picker.order.filter((other) => other !== replica) : []);
  }

  /** Looks at these replicas' certificates soon. */
  report(replicas: readonly Replica[]): void {
    for (const replica of replicas) this.recordOf(replica).isReported = true;
    this.review();
  }

  close(): void {
    this.closed = true;
    this.timer.clear();
  }

  private recordOf(replica: Replica): HandshakeRecord {
    // A replica's first probe makes its first handshake.
    const record = this.records.get(replica) ?? { checkedAt: this.context.clock.now(), isReported: false };
    this.records.set(replica, record);
    return record;
  }

  private review(): void {
    if (this.closed) return;
    const { picker, clock } = this.context;
    for (const replica of picker.order) this.judge(replica);
    const now = clock.now();
    const wallOffsetMs = clock.wallTime() - now;
    const wakeTimes = picker.order.flatMap((replica) => {
      const record = this.recordOf(replica);
      const dueAt = nextHandshakeAt(record, {
        isInUse: replica === picker.order[0],
        stretch: this.stretch,
        wallOffsetMs,
      });
      if (dueAt <= now) void this.check(replica);
      return [dueAt, (record.certificate?.expiresAt ?? Infinity) - wallOffsetMs].filter((at) => at > now);
    });
    this.timer.set(Math.min(now + REVIEW_MS, ...wakeTimes) - now, () => this.review());
  }

  private judge(replica: Replica): void {
    const { picker, clock, clientNames } = this.context;
    const record = this.recordOf(replica);
    const rivals = picker.order
      .filter((other) => other !== replica && other.isAnswering && !this.recordOf(other).failure)
      .flatMap((other) => this.certificateOf(other) ?? []);
    const objection = objectionTo(record, rivals, clientNames(), clock.wallTime());
    record.badSince = objection && (record.badSince ?? clock.now());
    replica.setObjection("certificate", objection);
  }

  private async check(replica: Replica): Promise<void> {
    // The probes of a replica that is out open connections of their own.
    if (this.running.has(replica) || isOut(replica.health.established.state)) return;
    this.running.add(replica);
    const record = this.recordOf(replica);
    record.isReported = false;
    await this.context.handshake(replica).catch((error: unknown) => this.noteBroken(replica, record, error));
    record.checkedAt = this.context.clock.now();
    this.running.delete(replica);
    this.review();
  }

  /** Probes usually fail too, and decide the matter. If they go on passing, only new connections fail, as at a firewall. */
  private noteBroken(replica: Replica, record: HandshakeRecord, error: unknown): void {
    const { established, detection } = replica.health;
    if (this.broken.has(replica) && established.state === "healthy" && !detection)
      record.failure = {
        state: "unready",
        reason: `it answers on open connections, but new ones fail: ${messageOf(error)}`,
      };
    this.broken.add(replica);
    record.isReported = !record.failure;
    replica.recheck();
  }
}
