// Watches a collection from a given version, through any number of replica failures.
import type { KubernetesObject, WatchEvent } from "../../api/calls.js";
import { ApiError, hasStatusCode, type Status, UnavailableError } from "../../api/errors.js";
import { preferringProtobuf } from "../../api/protobuf/envelope.js";
import type { Message } from "../../api/protobuf/fields.js";
import { withQuery } from "../../api/request-path.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { assessmentOf } from "../../apiservers/health/state.js";
import { mayServe } from "../../apiservers/picker/order.js";
import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { jitter, MINUTE, SECOND, sleep } from "../../base/time/clock.js";
import { PluginFailure } from "../../kubeconfig/exec-plugin.js";
import type { CallLimits } from "../call.js";
import type { FailoverClient } from "../client.js";
import { succeed } from "../retry.js";
import { type GuardLimits, HistoryGuard } from "./history-guard.js";
import { changeOf, HistoryReplacedError, isOlder, verifyHistory, type WatchPosition } from "./history.js";
import type { StalenessTracker } from "./staleness.js";
import { StallDetector, StalledWatchError, UnverifiableWatchError } from "./stall.js";
import { WatchStream } from "./stream.js";

/** Servers end each stream after about this long, and reopening it is what brings a watch back to a recovered replica. */
const STREAM_LIFETIME_MS = 7.5 * MINUTE;
/** A watch outlives any outage, so its retries slow down further than a call's. */
const WATCH_BACKOFF: Backoff = { firstMs: 25, maxMs: 5 * SECOND, spread: 0.5 };
/** A stream that ends sooner than this, having given nothing, counts as a failure. */
const USEFUL_STREAM_MS = SECOND;
/** No etcd is restored this quickly, so a stream that follows its list or its planned predecessor this closely needs no check. */
const HANDOVER_MS = 2 * SECOND;
/** A list from a stuck cache would be as old as the cache, so a watch that follows a cached list in silence is checked early. */
const CACHED_LIST_CHECK_MS = 5 * SECOND;

export interface WatchLimits extends CallLimits, Pick<GuardLimits, "findDifference"> {
  readonly signal: AbortSignal;
  readonly stallTimeoutMs: number;
  readonly backoff?: Backoff | undefined;
  /** The watch requests get these in place of `headers`. */
  readonly streamHeaders?: CallLimits["headers"];
  readonly protobuf?: Message | undefined;
  readonly staleness?: StalenessTracker | undefined;
  /** The watch ends when it leaves a drained replica, which may have been drained for having another history. */
  readonly endsOnDrain?: boolean | undefined;
}

/** OPENED says that a replica has accepted the watch. */
export type WatchUpdate<T> =
  WatchEvent<T> | { readonly type: "BOOKMARK"; readonly object: T } | { readonly type: "OPENED" };

/** One stream of a watch leaves its progress to the next. */
interface WatchProgress {
  position: WatchPosition;
  /** When the list or the previous stream ended as planned. */
  handoverAt: number;
  /** The count is of the streams in a row that have been of no use. */
  failures: number;
  readonly guard: HistoryGuard | undefined;
  /** A replica lacks history once it has answered that its cache does not reach back to the position. */
  readonly lackingHistory: Set<Replica>;
}

/**
 * Yields each change once and in order. It throws the signal's reason, or an ApiError that trying again will not repair,
 * such as 410 Gone from every healthy replica. It returns only once `durationMs` has passed, or as `endsOnDrain` says.
 */
export async function* watchFrom<T extends KubernetesObject>(
  client: FailoverClient,
  path: string,
  start: WatchPosition,
  given: WatchLimits,
  durationMs: number = Infinity,
): AsyncGenerator<WatchUpdate<T>, void> {
  const { clock, random } = client;
  const limits = reportingRetries(given);
  const endAt = clock.now() + durationMs;
  // A watch that ends by itself is followed by a list, which finds any restore.
  const guard = durationMs === Infinity ? new HistoryGuard(client, path, () => progress.position, limits) : undefined;
  const lackingHistory = new Set<Replica>();
  const progress: WatchProgress = { position: start, handoverAt: clock.now(), failures: 0, guard, lackingHistory };
  try {
    for (; clock.now() < endAt; progress.failures++) {
      const lifetimeMs = Math.min(endAt - clock.now(), jitter(STREAM_LIFETIME_MS, 1 / 3, random));
      try {
        const replica = yield* followStream<T>(client, path, progress, limits, Math.ceil(lifetimeMs / SECOND));
        limits.staleness?.interrupted();
        if (limits.endsOnDrain && replica.drained && client.shouldMoveWatch(replica)) return;
      } catch (error) {
        if (!isTransient(error) && !mayHaveHistoryElsewhere(client, error, lackingHistory)) throw error;
        if (error instanceof StalledWatchError) limits.staleness?.failed(error);
        else limits.staleness?.interrupted(error);
      }
      await pauseBeforeRetry(client, progress.failures, limits);
      if (guard?.failure) throw guard.failure;
    }
  } finally {
    guard?.close();
  }
}

/** Each replica's cache reaches back only to when that replica started, or was first asked for a custom resource. */
function mayHaveHistoryElsewhere(client: FailoverClient, error: unknown, lacking: Set<Replica>): boolean {
  const isOurOwnVerdict = error instanceof HistoryReplacedError || error instanceof UnverifiableWatchError;
  if (isOurOwnVerdict || !hasStatusCode(error, 410)) return false;
  const replica = client.picker.order.find(({ address }) => address === error.replica);
  if (!replica || lacking.has(replica)) return false;
  return client.hasHealthyReplicaBesides(lacking.add(replica));
}

/** Makes one watch request and yields its events, moving `progress` along. Returns the replica that served it. */
async function* followStream<T extends KubernetesObject>(
  client: FailoverClient,
  path: string,
  progress: WatchProgress,
  limits: WatchLimits,
  timeoutSeconds: number,
): AsyncGenerator<WatchUpdate<T>, Replica> {
  const { clock, picker } = client;
  const { staleness, protobuf, streamHeaders = limits.headers } = limits;
  const headers = protobuf ? preferringProtobuf(streamHeaders) : streamHeaders;
  const openedAt = clock.now();
  const endsAt = openedAt + timeoutSeconds * SECOND;
  const query = { watch: true, resourceVersion: progress.position.version, allowWatchBookmarks: true, timeoutSeconds };
  const avoid = progress.lackingHistory;
  const call = { method: "GET", path: withQuery(path, query), headers, kind: "stream", avoid } as const;
  const stream = new WatchStream<T>(client, await succeed(client, call, limits), limits.signal, protobuf);
  const stall = new StallDetector(client, stream, { path, headers, protobuf, endsAt }, limits.stallTimeoutMs);
  const awaitNextChange = (): void => stall.start(progress.position.version);
  const { replica } = stream;
  const onState = (changed: Replica): void => void (changed === replica && reportHealth(replica, staleness));
  try {
    // The check follows the opening, or a restore could fall between the two.
    if (clock.now() - progress.handoverAt > HANDOVER_MS) await verifyHistory(client, path, progress.position, limits);
    if (progress.guard?.failure) throw progress.guard.failure;
    progress.handoverAt = -Infinity;
    progress.guard?.opened(stream);
    picker.on("state", onState);
    reportHealth(replica, staleness);
    yield { type: "OPENED" };

    const isUnproven = progress.position.isFromCache && client.replicas().length > 1;
    stall.start(progress.position.version, isUnproven ? CACHED_LIST_CHECK_MS : undefined);
    for await (const event of stream.events(awaitNextChange)) {
      if (event.type === "ERROR") throw streamError(client, path, event.object, replica);
      const { version: before, lastChange } = progress.position;
      const version = event.object.metadata?.resourceVersion ?? before;
      // A replica whose cache lags may bookmark a version that we are already past.
      if (isOlder(version, before)) continue;
      const isNews = event.type !== "BOOKMARK" || version !== before;
      if (isNews) {
        progress.position = { version, lastChange: event.type === "BOOKMARK" ? lastChange : changeOf(event) };
        progress.failures = 0;
        progress.lackingHistory.clear();
        stall.stop();
        staleness?.streamConfirmed();
        if (!mayServe(replica.state)) reportHealth(replica, staleness);
      }
      yield event;
      if (isNews) awaitNextChange();
    }
  } finally {
    picker.off("state", onState);
    stall.stop();
    stream.close();
    if (progress.guard) progress.guard.stream = undefined;
  }
  if (stall.failure) throw stall.failure;
  if (clock.now() >= endsAt) progress.handoverAt = endsAt;
  if (clock.now() - openedAt >= USEFUL_STREAM_MS) progress.failures = 0;
  return replica;
}

/** A call that is being tried again counts as an interruption of its watch. */
export function reportingRetries<Limits extends WatchLimits>(limits: Limits): Limits {
  return { ...limits, onRetry: (cause: Error): void => limits.staleness?.interrupted(cause) };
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

/** A replica that is frozen or has lost etcd keeps its streams open. With no other to move to, only its health shows that. */
function reportHealth(replica: Replica, staleness: StalenessTracker | undefined): void {
  const { state, reason } = assessmentOf(replica.health);
  if (mayServe(state)) staleness?.streamOpened();
  else staleness?.interrupted(new UnavailableError(`its apiserver ${replica.address} is ${state}: ${reason}`));
}

function streamError(client: FailoverClient, path: string, status: Status, replica: Replica): ApiError {
  // If it was this replica's own trouble, such as a cache that has not caught up, the next try should go elsewhere.
  if (status.code >= 500) client.deprioritise(replica);
  return new ApiError(`watch ${path.split("?")[0]}`, status, replica.address);
}
