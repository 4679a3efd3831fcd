/** The body of an apiserver's refusal. */
export interface Status {
  readonly code: number;
  /** Such as NotFound, Conflict or Forbidden. */
  readonly reason?: string;
  readonly message?: string;
  readonly details?: {
    readonly name?: string;
    readonly group?: string;
    readonly kind?: string;
    readonly causes?: readonly { readonly reason?: string; readonly message?: string; readonly field?: string }[];
    readonly retryAfterSeconds?: number;
  };
}

/** An apiserver answered with an error. */
export class ApiError extends Error {
  override readonly name: string = "ApiError";
  /** The HTTP status code. */
  readonly code: number;

  constructor(
    request: string,
    readonly status: Status,
    /** The address of the replica that answered. */
    readonly replica: string,
  ) {
    super(`${request}: ${status.message || status.reason || "no reason given"} (${status.code} from ${replica})`);
    this.code = status.code;
  }
}

/** No replica answered before the deadline. If this was a write, it was not applied. */
export class UnavailableError extends Error {
  override readonly name: string = "UnavailableError";
}

/** A write reached a replica, and may have been applied, or may be applied later. Retry only what is harmless if both copies arrive. */
export class OutcomeUnknownError extends Error {
  override readonly name: string = "OutcomeUnknownError";
  /** The server's own error, if it gave one. */
  readonly status: Status | undefined;

  constructor(
    request: string,
    /** The address of the replica that was sent the write. */
    readonly replica: string,
    cause: unknown,
  ) {
    super(
      `${request} was sent to ${replica}, and may or may not have been applied: ${cause instanceof Error ? cause.message : cause}`,
      { cause },
    );
    this.status = cause instanceof ApiError ? cause.status : undefined;
  }
}

/** Whether an apiserver answered with one of these status codes. */
export function hasStatusCode(error: unknown, ...codes: readonly number[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code);
}
