// The changes to a collection after a given version, through any number of replica failures.
import type { IncomingMessage } from "node:http";
import { jitter, MINUTE, SECOND } from "../base/time/clock.js";
import { PluginFailure } from "../kubeconfig/exec-plugin.js";
import type { Replica } from "../apiservers/health/replica.js";
import { ApiError, type Status, UnavailableError } from "../api/errors.js";
import type { FailoverClient } from "./client.js";
import { type CallLimits, succeed } from "./call.js";
import { withQuery } from "../api/request-path.js";
import { backOffMs, pause } from "../base/signals.js";
import type { KubernetesObject, WatchEvent } from "../client/types.js";

/** An apiserver sends a bookmark every minute, however quiet the collection. */
export const DEFAULT_STALL_TIMEOUT_MS = 90 * SECOND;
/** Servers end each stream after about this long, and reopening it is what brings a watch back to a recovered replica. */
const STREAM_LIFETIME_MS = 7.5 * MINUTE;
/** A watch outlives any outage, so its retries slow down further than a call's. */
export const MAX_WATCH_BACKOFF_MS = 5 * SECOND;
/** A stream that ends sooner than this, having given nothing, counts as a failure. */
const USEFUL_STREAM_MS = SECOND;
/** etcd stores objects of at most a few megabytes, so a longer line is not an event. */
const MAX_LINE_CHARS = 64 * 1024 * 1024;

export interface WatchLimits extends CallLimits {
  readonly signal: AbortSignal;
  readonly stallTimeoutMs: number;
  /** In place of `headers`, for the streams. */
  readonly streamHeaders?: CallLimits["headers"];
}

/** OPENED says that a replica has accepted the watch. */
export type WatchUpdate<T> =
  WatchEvent<T> | { readonly type: "BOOKMARK"; readonly object: T } | { readonly type: "OPENED" };

type WireEvent<T> = Exclude<WatchUpdate<T>, { type: "OPENED" }> | { readonly type: "ERROR"; readonly object: Status };

/** Ends only by throwing: the signal's reason, or an ApiError that trying again will not mend, such as 410 Gone. */
export async function* watchFrom<T extends KubernetesObject>(
  client: FailoverClient,
  path: string,
  version: string,
  limits: WatchLimits,
): AsyncGenerator<WatchUpdate<T>, never> {
  for (let failures = 0; ; failures++) {
    const openedAt = performance.now();
    try {
      const timeoutSeconds = Math.round(jitter(STREAM_LIFETIME_MS, 1 / 3, Math.random) / SECOND);
      const query = { watch: true, resourceVersion: version, allowWatchBookmarks: true, timeoutSeconds };
      const { response, replica } = await succeed(
        client,
        {
          method: "GET",
          path: withQuery(path, query),
          headers: limits.streamHeaders ?? limits.headers,
          kind: "stream",
        },
        limits,
      );
      for await (const event of readEvents<T>(client, replica, response, limits)) {
        if (event.type === "ERROR") throw streamError(client, path, event.object, replica);
        if (event.type !== "OPENED") {
          // A replica whose cache lags may bookmark a version that we are already past.
          const next = event.object.metadata?.resourceVersion ?? version;
          if (isOlder(next, version)) continue;
          [version, failures] = [next, 0];
        }
        yield event;
      }
      if (performance.now() - openedAt >= USEFUL_STREAM_MS) failures = 0;
    } catch (error) {
      if (!isTransient(error)) throw error;
    }
    await pause(backOffMs(failures, MAX_WATCH_BACKOFF_MS), limits.signal);
  }
}

export function isTransient(error: unknown): boolean {
  if (error instanceof ApiError) return error.code === 429 || error.code >= 500;
  return error instanceof UnavailableError || error instanceof PluginFailure;
}

/** The events of one stream. It just ends if the connection breaks, stalls, or is on a replica that is no longer healthy. */
async function* readEvents<T>(
  client: FailoverClient,
  replica: Replica,
  response: IncomingMessage,
  limits: WatchLimits,
): AsyncGenerator<WireEvent<T> | { type: "OPENED" }> {
  const { picker } = client.pool;
  const leave = (): void => void response.destroy();
  // Resuming loses nothing, so unlike the balancer we need not wait for a verdict.
  const leaveIfBetterElsewhere = (): void => {
    const [best] = picker.order;
    const isUnwanted =
      (replica.state !== "healthy" && replica.state !== "unchecked") || (replica.drained && !best?.drained);
    if (isUnwanted && best?.state === "healthy") leave();
  };
  const onStall = (): void => {
    // Whatever swallowed this connection, such as a firewall that lost its state, may have taken the warm ones too.
    client.channel(replica).dropIdle();
    client.noteOutrun(replica);
    leave();
  };
  const release = replica.hold();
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
      const stall = setTimeout(onStall, limits.stallTimeoutMs);
      const { value: chunk } = await chunks.next().catch(() => ({ value: undefined }));
      clearTimeout(stall);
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
  if (status.code >= 500) client.noteOutrun(replica);
  return new ApiError(`watch ${path.split("?")[0]}`, status, replica.address);
}

/** Versions are etcd's revisions. An aggregated API's may be anything, and are then taken on trust. */
function isOlder(version: string, than: string): boolean {
  return /^\d+$/.test(version) && /^\d+$/.test(than) && BigInt(version) < BigInt(than);
}
