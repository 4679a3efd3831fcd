/** `readiness` asks /readyz, which is cheap. `read` gets an object through etcd, which proves that the replica serves. */
export type ProbeKind = "readiness" | "read";

export interface ProbeResult {
  readonly kind:
    | "served"
    /** The replica is shedding load with 429s. */
    | "busy"
    /** A check of /readyz other than etcd's fails. */
    | "unready"
    | "shutting down"
    /** The replica answers that it cannot serve, or it breaks the connection. */
    | "failed"
    | "silent"
    | "refused"
    | "untrusted"
    /** This machine could not send the probe, which says nothing about the replica. */
    | "inconclusive";
  /** This becomes the reason that `status` shows for the replica's state. */
  readonly detail: string;
  /** The answer came through etcd just now. /readyz does not prove that, since it caches etcd's result. */
  readonly throughEtcd?: boolean;
  /** The failure is known to have lasted this long already. */
  readonly failingForMs?: number;
}

export interface ProbeListener {
  /** The host answered a SYN. */
  connected?(): void;
  /** It is called once, and never before `ask` has returned. */
  done(result: ProbeResult): void;
}

/** Sends probes to one replica. */
export interface Prober {
  ask(kind: ProbeKind, listener: ProbeListener): void;
  /** Drops its connections, so that the next probe opens a new one. */
  disconnect(): void;
}
