/**
 * `readiness` asks /readyz, which is cheap. `read` gets an object through etcd, which proves that the replica serves. `large read`
 * does what a new client does: it opens a connection, and gets an answer of several packets.
 */
export type ProbeKind = "readiness" | ReadKind;
export type ReadKind = "read" | "large read";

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
    /** The replica answers 401 to credentials that another replica has just accepted. */
    | "unauthorized"
    /** This machine could not send the probe, which says nothing about the replica. */
    | "inconclusive";
  /** The detail becomes the reason that `status` shows for the replica's state. */
  readonly detail: string;
  /** The answer came through etcd just now. /readyz does not prove that, since it caches etcd's result. */
  readonly throughEtcd?: boolean;
  /** The failure is known to have lasted this long already. */
  readonly failingForMs?: number;
  /** Beside etcd's, other checks fail too, as they do while an apiserver starts. */
  readonly failsOtherChecks?: boolean;
  /** Even /readyz gets a server error before any of its checks runs, so every request does. */
  readonly failsEverything?: boolean;
  /** The replica is unauthorized for good only once it has been so for this long. */
  readonly confirmAfterMs?: number;
}

export interface ProbeListener {
  /** The host answered a SYN. */
  connected?(): void;
  /** The TLS handshake of that new connection has finished. */
  secured?(): void;
  /** `done` is called once, and never before `ask` has returned. */
  done(result: ProbeResult): void;
}

/** Sends probes to one replica. */
export interface Prober {
  /** The replica may have restarted since /readyz last passed, or has just begun to refuse /readyz. A served read does not settle that. */
  readonly isReadinessUnknown?: boolean;
  /** The count grows whenever its connections end, so it grows at every restart of the replica. */
  readonly connectionsLost?: number;
  ask(kind: ProbeKind, listener: ProbeListener): void;
  /** Calls back once the replica's process has shown that it runs. That takes it no TLS handshake, no queue and no etcd. */
  ping(answered: () => void): void;
  /** Opens a TCP connection to etcd's port on the replica's host, and ends it. */
  tryEtcdPort?(done: (answer: "open" | "refused" | "unknown") => void): void;
  /** Drops its connections, so that the next probe opens a new one. */
  disconnect(): void;
}
