// Reads an apiserver's error response into values, so that nothing else depends on its text.
import { type IncomingHttpHeaders, STATUS_CODES } from "node:http";
import { SECOND } from "../base/time/clock.js";
import type { Status } from "./errors.js";
import { decodeStatus } from "./protobuf/envelope.js";

/** A body that is not a Status may be a whole web page, and only its start belongs in a message. */
const MAX_QUOTED_CHARS = 300;

/** A response's Retry-After. */
export interface RetryAdvice {
  readonly afterMs: number;
  /** The advice then holds for this replica alone. */
  readonly isShuttingDown: boolean;
}

export function statusOf(code: number, body: Buffer): Status {
  try {
    const decoded = decodeStatus(body);
    if (decoded) return { ...decoded, code };
    const parsed = JSON.parse(body.toString()) as Status & { kind?: string };
    if (parsed.kind === "Status") return { ...parsed, code };
  } catch {
    // Errors from outside the API's own handlers are plain text.
  }
  return { code, message: body.toString().trim().slice(0, MAX_QUOTED_CHARS) || STATUS_CODES[code] };
}

export function retryAdviceOf(headers: IncomingHttpHeaders, body: Buffer, wallTime: number): RetryAdvice | undefined {
  const header = headers["retry-after"];
  if (header === undefined) return undefined;
  return {
    afterMs: /^\d+$/.test(header) ? Number(header) * SECOND : Math.max(0, Date.parse(header) - wallTime || SECOND),
    // An apiserver uses the same status codes for overload, and only these words of its own tell the two apart.
    isShuttingDown: body.includes("shutting down"),
  };
}

/**
 * An apiserver answers 500 for these refusals, which all come before it stores anything. It gives the same code and no reason
 * when etcd times out, so only its words tell the two apart.
 */
const REFUSED_BEFORE_STORAGE = [
  /^failed to create typed (patch|live) object/,
  /^map: .* does not contain declared merge key/s,
  /^Internal error occurred: failed calling webhook /,
  /^admission webhook "[^"]*" denied the request/,
  /^Internal error occurred: failed to allocate a (serviceIP|nodePort)/,
  /^This pod has more than one PodDisruptionBudget/,
];

export function wasRefusedBeforeStorage({ message = "" }: Status): boolean {
  return REFUSED_BEFORE_STORAGE.some((pattern) => pattern.test(message));
}
