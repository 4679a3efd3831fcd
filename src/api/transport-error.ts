import { codeOf, isLocalShortage, messageOf } from "../base/errors.js";

export type TransportFailure =
  /** Nothing listens on the port. */
  | "refused"
  /** No TCP connection came about. */
  | "unreachable"
  /** The server's certificate is not the cluster's. */
  | "untrusted"
  /** A connection was made, and then failed or fell silent. */
  | "broken"
  /** This machine is out of descriptors, buffers or memory. */
  | "local";

/** How far a request got. */
export interface RequestProgress {
  connected: boolean;
  certificateRejected: boolean;
  /** The request used a connection that had been idle, which the server may just have closed. */
  reused: boolean;
}

/** A request that got no HTTP answer. */
export class TransportError extends Error {
  readonly failure: TransportFailure;

  constructor(
    cause: unknown,
    readonly progress: Readonly<RequestProgress>,
  ) {
    super(messageOf(cause), { cause });
    if (isLocalShortage(cause)) this.failure = "local";
    else if (progress.certificateRejected) this.failure = "untrusted";
    else if (progress.connected) this.failure = "broken";
    else this.failure = codeOf(cause) === "ECONNREFUSED" ? "refused" : "unreachable";
  }

  /** The server ended a warm connection, perhaps before the request reached it. */
  get closedWhileIdle(): boolean {
    return this.progress.reused && ["ECONNRESET", "EPIPE"].includes(codeOf(this.cause) ?? "");
  }
}
