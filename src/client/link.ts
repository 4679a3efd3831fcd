import { setMaxListeners } from "node:events";
import { Channel } from "../api/channel.js";
import type { Endpoint } from "../base/address.js";
import { Chore } from "../base/chore.js";
import { SECOND, systemClock } from "../base/clock.js";
import { type Log, Problems, silentLog } from "../base/log.js";
import { type Identity, REREAD_MS } from "../kubeconfig/credentials.js";
import type { Memory } from "../uplink/memory.js";
import { DEFAULT_RETURN_WINDOW_MS } from "../uplink/pool.js";
import type { Replica } from "../uplink/replica.js";
import { Uplink } from "../uplink/uplink.js";
import { Hedging } from "./hedging.js";

/** Enough for a busy controller's workers to find warm connections. */
const MAX_IDLE_CONNECTIONS = 64;
/** A replica that loses a race goes second for this long, by when a trial has had its say. */
const OUTRUN_MS = 2 * SECOND;

export interface CredentialSource {
  current(): Promise<Identity>;
  rejected(identity: Identity): void;
  close(): void;
}

export interface LinkOptions {
  readonly seeds: readonly Endpoint[];
  readonly credentials: CredentialSource;
  /** Reading the credentials runs a plugin, which may ask a person to log in. So only a call may set that off. */
  readonly interactive: boolean;
  readonly discover?: boolean;
  readonly log?: Log;
  readonly problems?: Problems;
  readonly memory?: Memory;
  /** Told of each answer to a call, for metrics. */
  readonly onAnswer?: (answer: Answered) => void;
}

export interface Answered {
  readonly method: string;
  readonly status: number;
  readonly address: string;
  readonly tookMs: number;
}

/** What a program's calls share: the uplink, the credentials, and warm connections to each replica. */
export class Link {
  readonly uplink: Uplink;
  readonly hedging = new Hedging(systemClock);
  /** The latest credentials, for probes. */
  identity: Identity;
  private readonly closing = new AbortController();
  private readonly channels = new Map<Replica, Channel>();
  private readonly outrunUntil = new WeakMap<Replica, number>();
  private readonly refreshing = new Chore(systemClock, () =>
    this.currentIdentity().then(
      () => REREAD_MS,
      () => REREAD_MS,
    ),
  );

  /** Rejects if the credentials cannot be read. */
  static async open(options: LinkOptions): Promise<Link> {
    const link = new Link(options, await options.credentials.current());
    await link.uplink.recall();
    link.uplink.setSeeds(options.seeds);
    link.uplink.pool.start();
    return link;
  }

  private constructor(
    private readonly options: LinkOptions,
    identity: Identity,
  ) {
    const { log = silentLog, discover } = options;
    this.identity = identity;
    setMaxListeners(0, this.closing.signal);
    this.uplink = new Uplink({
      credentials: this,
      returnWindowMs: DEFAULT_RETURN_WINDOW_MS,
      discover,
      memory: options.memory,
      log,
      problems: options.problems ?? new Problems(log),
    });
    this.uplink.pool.on("cut", (replica) => this.channels.get(replica)?.disconnect());
    this.uplink.pool.on("removed", (replica) => {
      this.channels.get(replica)?.retire();
      this.channels.delete(replica);
    });
    if (!options.interactive) void this.refreshing.run();
  }

  get closed(): AbortSignal {
    return this.closing.signal;
  }

  async currentIdentity(): Promise<Identity> {
    return (this.identity = await this.options.credentials.current());
  }

  noteAnswer(answer: Answered): void {
    this.options.onAnswer?.(answer);
  }

  rejected(identity: Identity): void {
    this.options.credentials.rejected(identity);
  }

  /** Best first: the uplink's order, but for a replica that has just been too slow, or is drained. */
  replicas(): readonly Replica[] {
    const all = this.uplink.pool.order;
    // Not even as a second try, since it may have been drained for giving wrong answers.
    const order = all.some(({ state, drained }) => state === "healthy" && !drained)
      ? all.filter(({ drained }) => !drained)
      : all;
    const now = performance.now();
    const isFresh = (replica: Replica): boolean =>
      replica.state === "healthy" && (this.outrunUntil.get(replica) ?? 0) <= now;
    const [best] = order;
    return !best || (this.outrunUntil.get(best) ?? 0) <= now
      ? order
      : order.toSorted((a, b) => Number(isFresh(b)) - Number(isFresh(a)));
  }

  noteOutrun(replica: Replica): void {
    this.outrunUntil.set(replica, performance.now() + OUTRUN_MS);
  }

  channel(replica: Replica): Channel {
    const channel =
      this.channels.get(replica) ??
      new Channel(replica.endpoint, {
        maxIdleConnections: MAX_IDLE_CONNECTIONS,
        knownAs: this.uplink.entryOf(replica)?.knownAs,
      });
    this.channels.set(replica, channel);
    return channel;
  }

  async close(): Promise<void> {
    this.closing.abort(new DOMException("the cluster was closed", "AbortError"));
    this.options.credentials.close();
    for (const channel of this.channels.values()) channel.disconnect();
    await Promise.all([this.uplink.close(), this.refreshing.stop()]);
  }
}
