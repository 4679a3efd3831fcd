import { setMaxListeners } from "node:events";
import type { Channel } from "../api/channel.js";
import type { Replica } from "../apiservers/health/replica.js";
import { mayServe } from "../apiservers/picker/order.js";
import type { Picker } from "../apiservers/picker/picker.js";
import { type Cancel, type Clock, type Random, SECOND } from "../base/time/clock.js";
import type { CredentialSource } from "../kubeconfig/credentials.js";
import type { Call, CompletedCall, ResponseSize } from "./call.js";
import { HedgePolicy } from "./hedge-policy.js";
import { LostHistories } from "./lost-histories.js";

/** A replica that was slower than a hedge goes second for this long, by when failure detection has decided on it. */
const DEPRIORITISED_MS = 2 * SECOND;

/** The network, as failover needs it. */
export interface Transport {
  channelFor(replica: Replica, kind: Call["kind"]): Pick<Channel, "send" | "dropIdle">;
}

export interface FailoverClientOptions {
  readonly picker: Picker;
  readonly credentials: Pick<CredentialSource, "current" | "rejected">;
  readonly transport: Transport;
  readonly clock: Clock;
  readonly random: Random;
  /** `onCall` is told of each response to a call, for metrics. */
  readonly onCall?: ((call: CompletedCall) => void) | undefined;
}

/** What a program's requests and watches share: the clock, the network, and the order in which to try the replicas. */
export class FailoverClient {
  readonly picker: Picker;
  readonly credentials: FailoverClientOptions["credentials"];
  readonly transport: Transport;
  readonly clock: Clock;
  readonly random: Random;
  readonly onCall: FailoverClientOptions["onCall"];
  readonly hedgePolicy: HedgePolicy;
  /** A replica with a lost history goes last. */
  readonly lostHistories: LostHistories;
  private readonly closing = new AbortController();
  private readonly deprioritisedUntil = new WeakMap<Replica, number>();

  constructor({ picker, credentials, transport, clock, random, onCall }: FailoverClientOptions) {
    this.picker = picker;
    this.credentials = credentials;
    this.transport = transport;
    this.clock = clock;
    this.random = random;
    this.onCall = onCall;
    this.hedgePolicy = new HedgePolicy(clock);
    this.lostHistories = new LostHistories(picker);
    setMaxListeners(0, this.closing.signal);
  }

  get closed(): AbortSignal {
    return this.closing.signal;
  }

  /** The picker's order, but for a replica that has just been too slow, or is drained. */
  replicas(): readonly Replica[] {
    const order = withoutDrained(this.picker.usable);
    const now = this.clock.now();
    const isDeprioritised = (replica: Replica): boolean =>
      (this.deprioritisedUntil.get(replica) ?? 0) > now || this.lostHistories.has(replica);
    if (!order[0] || !isDeprioritised(order[0])) return order;
    const goesFirst = (replica: Replica): number => Number(replica.state === "healthy" && !isDeprioritised(replica));
    return order.toSorted((a, b) => goesFirst(b) - goesFirst(a));
  }

  hasHealthyReplicaBesides(others: ReadonlySet<Replica>): boolean {
    return this.replicas().some((replica) => replica.state === "healthy" && !others.has(replica));
  }

  deprioritise(replica: Replica, forMs: number = DEPRIORITISED_MS): void {
    this.deprioritisedUntil.set(replica, Math.max(this.clock.now() + forMs, this.deprioritisedUntil.get(replica) ?? 0));
  }

  /** Undefined means that requests are never hedged. */
  hedgeAfterMs(size: ResponseSize): number | undefined {
    return this.hedgePolicy.delayMs(size);
  }

  /** Counts an open watch as a connection to the replica, which has it probed closely. Returns the release. */
  holdForWatch(replica: Replica): Cancel {
    return replica.hold();
  }

  /** Resuming a watch loses nothing, so unlike the balancer we need not wait for an ejection. */
  shouldMoveWatch(replica: Replica): boolean {
    const { state, drained } = replica;
    const isRight = (other: Replica): boolean => other.state === "healthy" && !this.lostHistories.has(other);
    if (this.lostHistories.has(replica) && this.replicas().some(isRight)) return true;
    const [best] = this.picker.order;
    return best?.state === "healthy" && (!mayServe(state) || (drained && !best.drained));
  }

  /** Ends the requests and watches in progress. */
  close(): void {
    this.closing.abort(new DOMException("the cluster was closed", "AbortError"));
  }
}

/** A drained replica does not even get a hedge, since it may have been drained for giving wrong answers. */
function withoutDrained(order: readonly Replica[]): readonly Replica[] {
  if (!order.some(({ drained }) => drained)) return order;
  const others = order.filter(({ drained }) => !drained);
  return others.some(({ state }) => state === "healthy") ? others : order;
}
