// Tells a stalled watch from a quiet one. Bookmarks cannot: an apiserver sends none until its cache's version moves, which
// may wait 10 minutes for etcd's progress notice, and a cache that is stuck repeats its last. So another replica is asked.
import { ApiError, UnavailableError } from "../../api/errors.js";
import type { Message } from "../../api/protobuf/fields.js";
import { withQuery } from "../../api/request-path.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { MINUTE, SECOND, Timer } from "../../base/time/clock.js";
import type { CallLimits } from "../call.js";
import type { FailoverClient } from "../client.js";
import { WatchStream } from "./stream.js";

/** Where etcd sends progress notices as often as kubeadm has it do, a bookmark moves the version every minute, and nobody is asked. */
export const DEFAULT_STALL_TIMEOUT_MS = 90 * SECOND;
/** A replica sends the changes that it has at once, so the comparative watch is as short as the API allows. */
const COMPARATIVE_WATCH_SECONDS = 1;
/** Four seconds allow for the comparative watch's one second, a TLS handshake and a lost SYN. */
const ANSWER_TIMEOUT_MS = 4 * SECOND;
/** Healthy caches get a change within milliseconds of one another. */
const CATCH_UP_MS = 2 * SECOND;
/** A stuck cache lasts until somebody restarts its apiserver, and each return to it costs another stall timeout. */
const AVOID_MS = 30 * MINUTE;

/** `compacted` means that the replica's history no longer reaches back to the version. */
type Answer = "changed" | "unchanged" | "compacted" | "refused" | "unanswered";

export class StalledWatchError extends UnavailableError {}

/** No other replica can say what followed the watch's version. Only a new list shows whether `stream` had stalled. */
export class UnverifiableWatchError extends ApiError {
  constructor(
    path: string,
    readonly streamReplica: Replica,
  ) {
    const message = "the watch has been silent, and its resourceVersion is too old for every other replica";
    super(`watch ${path.split("?")[0]}`, { code: 410, reason: "Expired", message }, streamReplica.address);
  }
}

/** Sends the client's requests elsewhere, and returns the error that says why. */
export function blameForStall(client: FailoverClient, replica: Replica): StalledWatchError {
  client.deprioritise(replica, AVOID_MS);
  return new StalledWatchError(
    `${replica.address} has not sent changes that were made, so the watch moves; if this recurs, run kubemoor replicas`,
  );
}

export interface WatchedCollection {
  readonly path: string;
  readonly headers: CallLimits["headers"];
  readonly protobuf: Message | undefined;
  /** The apiserver has been asked to end the stream by this time. */
  readonly endsAt: number;
}

/** Watches over one stream, and ends it if it has stalled. `failure` then says why. */
export class StallDetector {
  failure: Error | undefined;
  private readonly timer: Timer;
  private checking: AbortController | undefined;

  constructor(
    private readonly client: FailoverClient,
    private readonly stream: WatchStream<unknown>,
    private readonly collection: WatchedCollection,
    private readonly timeoutMs: number,
  ) {
    this.timer = new Timer(client.clock);
  }

  /** The consumer is waiting for whatever follows `version`. */
  start(version: string, afterMs: number = this.timeoutMs): void {
    this.stop();
    this.timer.set(afterMs, () => void this.check(version));
  }

  stop(): void {
    this.timer.clear();
    this.checking?.abort();
    this.checking = undefined;
  }

  private async check(version: string): Promise<void> {
    const { client, collection } = this;
    const own = this.stream.replica;
    if (client.clock.now() > collection.endsAt + ANSWER_TIMEOUT_MS) return this.end(undefined);
    const { signal } = (this.checking = new AbortController());
    // The order is random, in case two replicas are stuck.
    const others = client
      .replicas()
      .filter((replica) => replica !== own && replica.state === "healthy")
      .map((replica) => ({ replica, rank: client.random() }))
      .sort((a, b) => a.rank - b.rank);
    const answers = new Set<Answer>();
    for (const { replica } of [...others, { replica: own }]) {
      // A second stream from the same replica can only show that the first one's connection is dead.
      if (replica === own && answers.has("compacted"))
        return this.end(new UnverifiableWatchError(collection.path, own));
      const answer = await this.ask(replica, version, signal);
      if (signal.aborted) return;
      if (answer === "changed") return this.timer.set(CATCH_UP_MS, () => this.end(blameForStall(client, own)));
      if (answer === "unchanged") return this.start(version);
      answers.add(answer);
    }
    // A control plane that sheds load would not take a new watch either.
    if (answers.has("refused") || answers.has("compacted")) this.start(version);
    else this.end(undefined);
  }

  private async ask(replica: Replica, version: string, signal: AbortSignal): Promise<Answer> {
    const { client, collection } = this;
    const query = { watch: true, resourceVersion: version, timeoutSeconds: COMPARATIVE_WATCH_SECONDS };
    const request = new AbortController();
    const abort = (): void => request.abort();
    const cancelTimeout = client.clock.after(ANSWER_TIMEOUT_MS, abort);
    signal.addEventListener("abort", abort);
    let stream: WatchStream<unknown> | undefined;
    try {
      const response = await client.transport.channelFor(replica, "stream").send(await client.credentials.current(), {
        path: withQuery(collection.path, query),
        headers: collection.headers,
        signal: request.signal,
      });
      stream = new WatchStream(client, { replica, response }, request.signal, collection.protobuf);
      if (response.statusCode !== 200) return response.statusCode === 410 ? "compacted" : "refused";
      for await (const event of stream.events()) {
        if (event.type === "ERROR") return event.object.code === 410 ? "compacted" : "refused";
        if (event.type !== "BOOKMARK") return "changed";
      }
      return response.readableEnded ? "unchanged" : "unanswered";
    } catch {
      // If no replica answers, the watch is opened again, and that reports the cause.
      return "unanswered";
    } finally {
      stream?.close();
      cancelTimeout();
      signal.removeEventListener("abort", abort);
    }
  }

  private end(failure: Error | undefined): void {
    this.failure = failure;
    // Whatever swallowed this connection, such as a firewall that lost its state, may have taken the warm ones too.
    this.client.transport.channelFor(this.stream.replica, "stream").dropIdle();
    this.stream.leave();
  }
}
