/** Callers act on the reason, and never on the message. */
export type KernelErrorReason =
  /** The program that talks to the kernel for us is not on the PATH. */
  | "not-installed"
  /** This process lacks a capability. */
  | "not-permitted"
  /** The table, set, link or conntrack entry does not exist. */
  | "not-found"
  /** A rule still refers to the nftables object. */
  | "busy"
  /** The kernel answered a link or route request with another error, such as ENETUNREACH. */
  | "rejected"
  | "other";

/** A request to the kernel failed. Where the cause is a usual one, the message has the remedy. */
export class KernelError extends Error {
  constructor(
    message: string,
    readonly reason: KernelErrorReason = "other",
  ) {
    super(message);
  }
}

export class MissingToolError extends KernelError {
  constructor(message: string) {
    super(message, "not-installed");
  }
}

export function hasKernelReason(error: unknown, reason: KernelErrorReason): boolean {
  return error instanceof KernelError && error.reason === reason;
}
