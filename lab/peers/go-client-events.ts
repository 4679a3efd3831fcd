// What the measuring client prints, and the figures that follow from it.

export interface ClientEvent {
  readonly kind:
    "write" | "read" | "list" | "watch started" | "watch event" | "watch ended" | "connected" | "disconnected";
  /** For a write or a read, this is its end. client-go's own retries are part of it. */
  readonly at: number;
  readonly startedAt?: number;
  readonly error?: string;
  /** A connection is known by its local address. */
  readonly connection?: string;
  /** These are the DNS names in the certificate of a new connection's replica. */
  readonly names?: readonly string[];
}

/** What a program felt in a stretch of time. */
export interface Experience {
  /** The longest time in which no write succeeded. */
  readonly writeGapMs: number;
  readonly readGapMs: number;
  /** The longest time in which neither the watch nor a list brought news. */
  readonly watchSilenceMs: number;
  /** The error of each write that failed. */
  readonly failedWrites: readonly string[];
  readonly failedReads: readonly string[];
  readonly fullLists: number;
  readonly endedWatches: number;
  /** The error with which each connection ended, of those that carried a request. */
  readonly endedConnections: readonly string[];
}

export function summarise(all: readonly ClientEvent[], from: number, to: number): Experience {
  const events = all.filter(({ at }) => at > from && at <= to);
  const of = (...kinds: readonly ClientEvent["kind"][]): ClientEvent[] =>
    events.filter(({ kind }) => kinds.includes(kind));
  const longestGap = (among: readonly ClientEvent[]): number => {
    const times = [from, ...among.filter(({ error }) => !error).map(({ at }) => at), to];
    return times.reduce((longest, at, index) => Math.max(longest, at - (times[index - 1] ?? at)), 0);
  };
  const errors = (among: readonly ClientEvent[]): string[] => among.flatMap(({ error }) => error ?? []);
  // Requests that start together each dial, and client-go closes all but one of those connections unused.
  const used = new Set(all.filter(({ kind }) => kind === "connected").map(({ connection }) => connection));
  return {
    writeGapMs: longestGap(of("write")),
    readGapMs: longestGap(of("read")),
    watchSilenceMs: longestGap(of("watch event", "list")),
    failedWrites: errors(of("write")),
    failedReads: errors(of("read")),
    fullLists: of("list").length,
    endedWatches: of("watch ended").length,
    endedConnections: errors(of("disconnected").filter(({ connection }) => used.has(connection))),
  };
}

/** Returns the events of one kind that began after `from`, and did not fail. */
export function successesOf(events: readonly ClientEvent[], kind: ClientEvent["kind"], from: number): ClientEvent[] {
  return events.filter((event) => event.kind === kind && !event.error && (event.startedAt ?? event.at) > from);
}

/** The program prints its times on this clock, which is CLOCK_MONOTONIC. */
export function monotonicMs(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}
