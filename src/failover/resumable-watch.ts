// Watches a collection from a given version, through any number of replica failures.
import type { IncomingMessage } from "node:http";
import type { KubernetesObject, WatchEvent } from "../api/calls.js";
import { ApiError, type Status, UnavailableError } from "../api/errors.js";
import { withQuery } from "../api/request-path.js";
import type { Replica } from "../apiservers/health/replica.js";
import { type Backoff, backoffMs } from "../base/time/backoff.js";
import { jitter, MINUTE, SECOND, sleep } from "../base/time/clock.js";
import { PluginFailure } from "../kubeconfig/exec-plugin.js";
import type { CallLimits } from "./call.js";
import type { FailoverClient } from "./client.js";
import { changeOf, isOlder, verifyHistory, type WatchPosition } from "./history.js";
import { succeed } from "./retry.js";
import type { StalenessTracker } from "./staleness.js";

/** An apiserver sends a bookmark every minute, however quiet the collection. */
export const DEFAULT_STALL_TIMEOUT_MS = 90 * SECOND;
/** Servers end each stream after about this long, and reopening it is what brings a watch back to a recovered replica. */
const STREAM_LIFETIME_MS = 7.5 * MINUTE;
/** A watch outlives any outage, so its retries slow down further than a call's. */
const WATCH_BACKOFF: Backoff = { firstMs: 25, maxMs: 5 * SECOND, spread: 0.5 };
/** A stream that ends sooner than this, having given nothing, counts as a failure. */
const USEFUL_STREAM_MS = SECOND;
/** No etcd is restored this quickly, so a stream that follows its list or its planned predecessor this closely needs no check. */
const HANDOVER_MS = 2 * SECOND;
/** etcd stores objects of at most a few megabytes, so a longer line is not an event. */
const MAX_LINE_CHARS = 64 * 1024 * 1024;

export interface WatchLimits extends CallLimits {
  readonly signal: AbortSignal;
  readonly stallTimeoutMs: number;
  readonly backoff?: Backoff | undefined;
  /** The watch requests get these in place of `headers`. */
  readonly streamHeaders?: CallLimits["headers"];
  readonly staleness?: StalenessTracker | undefined;
}

/** OPENED says that a replica has accepted the watch. */
export type WatchUpdate<T> =
  WatchEvent<T> | { readonly type: "BOOKMARK"; readonly object: T } | { readonly type: "OPENED" };

type WireEvent<T> = Exclude<WatchUpdate<T>, { type: "OPENED" }> | { readonly type: "ERROR"; readonly object: Status };

/**
 * Yields each change once and in order. It throws the signal's reason, or an ApiError that trying again will not repair,
 * such as 410 Gone. It returns only once `durationMs` has passed.
 */
export async function* watchFrom<T extends KubernetesObject>(
  client: FailoverClient,
  path: string,
  start: WatchPosition,
  limits: WatchLimits,
  durationMs: number = Infinity,
): AsyncGenerator<WatchUpdate<T>, void> {
  const { clock, random } = client;
  const { staleness } = limits;
  const endAt = clock.now() + durationMs;
  let { version, lastChange } = start;
  let handoverAt = clock.now();
  for (let failures = 0; clock.now() < endAt; failures++) {
    const openedAt = clock.now();
    try {
      const timeoutSeconds = Math.ceil(Math.min(endAt - openedAt, jitter(STREAM_LIFETIME_MS, 1 / 3, random)) / SECOND);
      const query = { watch: true, resourceVersion: version, allowWatchBookmarks: true, timeoutSeconds };
      const headers = limits.streamHeaders ?? limits.headers;
      const call = { method: "GET", path: withQuery(path, query), headers, kind: "stream" } as const;
      const { response, replica } = await succeed(client, call, limits);
      for await (const event of readEvents<T>(client, replica, response, limits)) {
        if (event.type === "ERROR") throw streamError(client, path, event.object, replica);
        if (event.type === "OPENED") {
          // The check follows the opening, or a restore could fall between the two.
          if (clock.now() - handoverAt > HANDOVER_MS)
            await verifyHistory(client, path, { version, lastChange }, limits);
          handoverAt = -Infinity;
          staleness?.streamOpened();
        } else {
          // A replica whose cache lags may bookmark a version that we are already past.
          const next = event.object.metadata?.resourceVersion ?? version;
          if (isOlder(next, version)) continue;
          [version, failures] = [next, 0];
          if (event.type !== "BOOKMARK") lastChange = changeOf(event);
          staleness?.streamConfirmed();
        }
        yield event;
      }
      const plannedEndAt = openedAt + timeoutSeconds * SECOND;
      if (clock.now() >= plannedEndAt) handoverAt = plannedEndAt;
      if (clock.now() - openedAt >= USEFUL_STREAM_MS) failures = 0;
      staleness?.interrupted();
    } catch (error) {
      if (!isTransient(error)) throw error;
      staleness?.interrupted(error);
    }
    await pauseBeforeRetry(client, failures, limits);
  }
}

export function pauseBeforeRetry(
  { clock, random }: FailoverClient,
  failures: number,
  limits: WatchLimits,
): Promise<void> {
  return sleep(clock, backoffMs(limits.backoff ?? WATCH_BACKOFF, failures, random), limits.signal);
}

export function isTransient(error: unknown): boolean {
  if (error instanceof ApiError) return error.code === 429 || error.code >= 500;
  return error instanceof UnavailableError || error instanceof PluginFailure;
}

/** Yields the events of one stream. It just ends if the connection breaks or stalls, or the watch should move to another replica. */
async function* readEvents<T>(
  client: FailoverClient,
  replica: Replica,
  response: IncomingMessage,
  limits: WatchLimits,
): AsyncGenerator<WireEvent<T> | { type: "OPENED" }> {
  const { picker, clock } = client;
  const leave = (): void => void response.destroy();
  const leaveIfBetterElsewhere = (): void => {
    if (client.shouldMoveWatch(replica)) leave();
  };
  const onStall = (): void => {
    // Whatever swallowed this connection, such as a firewall that lost its state, may have taken the warm ones too.
    client.transport.channelFor(replica, "stream").dropIdle();
    client.deprioritise(replica);
    leave();
  };
  const release = client.holdForWatch(replica);
  picker.on("order", leaveIfBetterElsewhere);
  limits.signal.addEventListener("abort", leave);
  const chunks = response
    .setEncoding("utf8")
    .on("error", () => {})
    [Symbol.asyncIterator]() as AsyncIterator<string, undefined>;

  try {
    limits.signal.throwIfAborted();
    yield { type: "OPENED" };
    for (let partial = ""; partial.length <= MAX_LINE_CHARS;) {
      // Only time spent waiting for the server counts. While the consumer is busy nothing is read, which holds the server back.
      const cancelStall = clock.after(limits.stallTimeoutMs, onStall);
      const { value: chunk } = await chunks.next().catch(() => ({ value: undefined }));
      cancelStall();
      if (chunk === undefined) return;
      replica.timesHeard++;

      const lines = chunk.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) {
        limits.signal.throwIfAborted();
        if (line !== "") yield JSON.parse(line) as WireEvent<T>;
      }
    }
    throw new RangeError(`a watch event from ${replica.address} is over the limit of ${MAX_LINE_CHARS} characters`);
  } finally {
    limits.signal.removeEventListener("abort", leave);
    picker.off("order", leaveIfBetterElsewhere);
    release();
    leave();
  }
}

function streamError(client: FailoverClient, path: string, status: Status, replica: Replica): ApiError {
  // If it was this replica's own trouble, such as a cache that has not caught up, the next try should go elsewhere.
  if (status.code >= 500) client.deprioritise(replica);
  return new ApiError(`watch ${path.split("?")[0]}`, status, replica.address);
}
