import type { Replica } from "../../apiservers/health/replica.js";
import { messageOf } from "../../base/errors.js";
import { type Family, familyOf } from "../../base/subnet.js";
import type { Clock } from "../../base/time/clock.js";
import type { Problems } from "../../daemon/problems.js";
import type { NftablesClient } from "../../kernel/nftables/client.js";
import { TABLES } from "../../kernel/nftables/tables.js";
import { msSinceAnswer, msSinceRequest, trafficKey, trafficSets } from "./traffic-sets.js";

/** A request is not slow before this, so reading more often would find nothing sooner. */
const READ_INTERVAL_MS = 250;
/** The kernel notes only the last request, so among many a wait is found to begin up to one interval late. */
const BUSY_READ_INTERVAL_MS = 50;
/** The kernel counts in ticks of up to 10 ms, so two readings of one moment can differ by this. */
const KERNEL_CLOCK_ERROR_MS = 20;

type Reportable = Pick<Replica, "endpoint" | "slowAfterMs" | "reportSlow">;

interface Wait {
  /** A request had been sent by this time, and nothing has come back since. */
  readonly since: number;
  readonly reportedAt: number;
}

/** Reports the ClusterIP's requests, and each replica that leaves them without an answer, as a connection on the listener does. */
export class UnansweredRequests<T extends Reportable = Reportable> {
  private waits = new Map<Reportable, Wait>();
  private requestsReadAt = -Infinity;
  private busyUntil = -Infinity;

  constructor(
    private readonly nftables: Pick<NftablesClient, "listExpirations">,
    private readonly clock: Clock,
    private readonly problems: Pick<Problems, "set">,
    private readonly onRequest: (replica: T) => void = () => {},
  ) {}

  /** `ip` is the ClusterIP, if its rule is in the kernel. It resolves to the time until the next check is due. */
  async check(ip: string | undefined, replicas: readonly T[]): Promise<number> {
    const before = this.waits;
    this.waits = new Map();
    const why = ip && (await this.read(familyOf(ip), replicas, before).then(() => undefined, messageOf));
    this.problems.set(
      "ClusterIP traffic",
      why && `pods fail over a few seconds later, because only probes can notice a failed replica: ${why}`,
    );
    const dueInMs = [...this.waits].map(([{ slowAfterMs }, { since }]) => since + slowAfterMs - this.clock.now());
    const intervalMs = this.clock.now() < this.busyUntil ? BUSY_READ_INTERVAL_MS : READ_INTERVAL_MS;
    return Math.min(intervalMs, ...dueInMs.filter((ms) => ms > 0).map((ms) => ms + KERNEL_CLOCK_ERROR_MS));
  }

  private async read(family: Family, replicas: readonly T[], before: ReadonlyMap<Reportable, Wait>): Promise<void> {
    const { clock, nftables } = this;
    const { lastPacket, lastAnswer } = trafficSets(family);
    // The clock is read around each read so that, if this process is paused, a wait seems shorter and never longer.
    const startedAt = clock.now();
    const packets = await nftables.listExpirations(TABLES.balancer, lastPacket.name);
    const packetsReadAt = clock.now();
    if (packets.size > 0) await this.noteRequests(family, replicas);
    if (![...packets.values()].some((expiresInMs) => msSinceRequest(expiresInMs) !== undefined)) return;
    const answers = await nftables.listExpirations(TABLES.balancer, lastAnswer.name);

    for (const replica of replicas.filter(({ endpoint }) => familyOf(endpoint.host) === family)) {
      const key = trafficKey(replica.endpoint);
      const requestAgeMs = msSinceRequest(packets.get(key));
      if (requestAgeMs === undefined) continue;
      const [requestAt, answerAt] = [packetsReadAt - requestAgeMs, clock.now() - msSinceAnswer(answers.get(key))];
      const earlier = before.get(replica);
      // An answer that came about when the wait began may have ended it, and a wait must never seem longer than it is.
      const isSameWait = earlier && answerAt < earlier.since - KERNEL_CLOCK_ERROR_MS;
      const wait = { since: isSameWait ? earlier.since : requestAt, reportedAt: earlier?.reportedAt ?? -Infinity };
      // One unanswered request is reported once, since it may be of a kind that gets no answer.
      const isDue = startedAt - wait.since >= replica.slowAfterMs && requestAt > wait.reportedAt;
      this.waits.set(replica, isDue ? { ...wait, reportedAt: startedAt } : wait);
      if (isDue) replica.reportSlow(wait.since);
    }
  }

  /** The kernel keeps no count, so all the requests between two readings count as one. */
  private async noteRequests(family: Family, replicas: readonly T[]): Promise<void> {
    const requests = await this.nftables.listExpirations(TABLES.balancer, trafficSets(family).lastRequest.name);
    const sinceLastReadingMs = this.clock.now() - this.requestsReadAt;
    this.requestsReadAt = this.clock.now();
    for (const replica of replicas.filter(({ endpoint }) => familyOf(endpoint.host) === family)) {
      const ageMs = msSinceRequest(requests.get(trafficKey(replica.endpoint))) ?? Infinity;
      if (ageMs >= sinceLastReadingMs) continue;
      this.busyUntil = this.clock.now() + READ_INTERVAL_MS - ageMs;
      this.onRequest(replica);
    }
  }
}
