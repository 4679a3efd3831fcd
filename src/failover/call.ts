import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import type { Replica } from "../apiservers/health/replica.js";

/** One API request, with what failover must know in order to repeat it safely. */
export interface Call {
  readonly method: string;
  readonly path: string;
  readonly headers?: OutgoingHttpHeaders;
  readonly body?: Buffer;
  /**
   * - `read` is safe to repeat, so several replicas may have it at once.
   * - `stream` is a read whose response goes on, and is handed over as soon as it begins.
   * - `write` may be offered to several replicas, and only the first to ask for the body (100 Continue) gets the body.
   * - `opaque` may act with no body, as an exec or a proxied request does, so it goes to one replica at a time.
   */
  readonly kind: "read" | "stream" | "write" | "opaque";
  readonly size?: ResponseSize;
  /** A whole fleet may make this call at once, and a hedge would double that load. It moves only off a replica that is failing. */
  readonly isCostly?: boolean | undefined;
  /** A replica to avoid is not asked, unless no other serves. */
  readonly avoid?: ReadonlySet<Replica> | undefined;
}

/** Requests of one size usually take about as long as one another. */
export type ResponseSize = "object" | "collection";

export interface CallLimits {
  readonly signal?: AbortSignal | undefined;
  readonly timeoutMs: number;
  /** The headers go with each request of a list or a watch, as those that impersonate a user must. */
  readonly headers?: OutgoingHttpHeaders;
  /** `onRetry` is told why, each time that the call pauses to try again. */
  readonly onRetry?: ((cause: Error) => void) | undefined;
  /** The text of each `Warning` header of a final response goes here. */
  readonly onWarning?: ((message: string) => void) | undefined;
}

export interface ApiResponse {
  readonly replica: Replica;
  readonly status: number;
  /** The response is still open for a stream that succeeded, and for an upgrade. */
  readonly response: IncomingMessage;
  readonly body: Buffer;
  /** The replica had all that it needed in order to act. */
  readonly delivered: boolean;
  /** The response is a 401 or 403 from a replica that was not known to be ready, and may allow the same call in a moment. */
  readonly isDoubtfulRefusal: boolean;
}

/** No replica responded, and nothing was applied. */
export interface NoResponse {
  readonly failures: ReadonlyMap<Replica, unknown>;
}

export function describeCall({ method, path }: Call): string {
  return `${method} ${path.split("?")[0]}`;
}

/** What metrics are told of each response. */
export interface CompletedCall {
  readonly method: string;
  readonly status: number;
  readonly address: string;
  readonly tookMs: number;
}
