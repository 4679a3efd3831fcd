/** `readiness` asks /readyz, which is cheap. `read` asks for an object in etcd, which is proof. */
export type ProbeKind = "readiness" | "read";

export interface ProbeResult {
  readonly kind:
    | "served"
    /** It is shedding load with 429s. */
    | "busy"
    /** It answers, but a readiness check other than etcd's fails. */
    | "unready"
    | "draining"
    /** It answers that it cannot serve, or it breaks the connection. */
    | "failed"
    | "silent"
    | "refused"
    | "untrusted"
    /** The probe could not be made, which says nothing about the replica. */
    | "inconclusive";
  /** In words, as a reason for a state. */
  readonly detail: string;
  /** The answer came through etcd just now. /readyz does not prove that, since it caches etcd's result. */
  readonly throughEtcd?: boolean;
  /** The failure is known to have lasted this long already. */
  readonly failingForMs?: number;
}

export interface ProbeListener {
  /** The host answered a SYN. */
  connected?(): void;
  /** Called once, and never before `ask` has returned. */
  done(outcome: ProbeResult): void;
}

/** Puts questions to one replica. */
export interface Prober {
  ask(kind: ProbeKind, listener: ProbeListener): void;
  /** Drops its connections, so that the next question starts afresh. */
  disconnect(): void;
}
