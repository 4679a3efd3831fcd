import { getSystemErrorMap } from "node:util";

/** Callers act on the reason, and never on the message. */
export type KernelErrorReason =
  /** iptables is not on the PATH. */
  | "not-installed"
  /** Netlink cannot be used here at all: this is not Linux, koffi cannot be loaded, or the kernel has no ctnetlink. */
  | "unsupported"
  /** This process lacks a capability. */
  | "not-permitted"
  /** The table, set, link or conntrack entry does not exist. */
  | "not-found"
  /** A rule still refers to the nftables object. */
  | "busy"
  /** The kernel answered with another errno, such as ENETUNREACH. */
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

const REASONS: Readonly<Record<string, KernelErrorReason>> = {
  EPERM: "not-permitted",
  EACCES: "not-permitted",
  ENOENT: "not-found",
  ENODEV: "not-found",
  EBUSY: "busy",
};
/** The kernel gives these when the code for a request is neither built in nor loadable. */
const MISSING_MODULE_CODES = ["ENOENT", "EOPNOTSUPP", "ENOTSUP", "EPROTONOSUPPORT", "EAFNOSUPPORT", "EINVAL"];

export interface RequestNeeds {
  /** The request needs this kernel module, or these. */
  readonly module?: string | undefined;
}

/** The kernel answered a netlink request with an errno. The caller knows what it asked for, and adds that with `about`. */
export class NetlinkError extends Error {
  constructor(
    /** The code is the errno's name, such as ENOENT. */
    readonly code: string,
    /** The sequence number is the position of the refused message among those that were sent together. */
    readonly sequence?: number,
    detail?: string,
  ) {
    const meaning = [...getSystemErrorMap().values()].find(([name]) => name === code)?.[1];
    const explanation = [meaning, detail].filter(Boolean).join(": ");
    super(explanation ? `${code} (${explanation})` : code);
  }

  /** `action` completes "the kernel refused to", and names the object. */
  about(action: string, needs: RequestNeeds = {}): KernelError {
    const remedy = this.remedy(needs);
    const message = `the kernel refused to ${action}: ${this.message}${remedy ? `; ${remedy}` : ""}`;
    return new KernelError(message, REASONS[this.code] ?? "rejected");
  }

  private remedy({ module }: RequestNeeds): string | undefined {
    if (REASONS[this.code] === "not-permitted")
      return "this needs CAP_NET_ADMIN: run as root, or grant it (AmbientCapabilities=CAP_NET_ADMIN)";
    if (this.code === "EMSGSIZE") return "in a user namespace, raise the host's net.core.wmem_max";
    return module && MISSING_MODULE_CODES.includes(this.code) ? `the kernel may lack the module ${module}` : undefined;
  }
}

/** Gives a handler for `catch`, which turns a NetlinkError into a KernelError that says what was refused. */
export function refusedTo(action: string, needs?: RequestNeeds): (error: unknown) => never {
  return (error) => {
    throw error instanceof NetlinkError ? error.about(action, needs) : error;
  };
}

export function hasKernelReason(error: unknown, reason: KernelErrorReason): boolean {
  return error instanceof KernelError && error.reason === reason;
}
