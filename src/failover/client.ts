import { setMaxListeners } from "node:events";
import { Channel } from "../api/channel.js";
import type { Endpoint } from "../base/address.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import { SECOND, systemClock } from "../base/time/clock.js";
import { type Log, Problems, silentLog } from "../daemon/log.js";
import { type Identity, REREAD_MS } from "../kubeconfig/credentials.js";
import type { StateFile } from "../apiservers/discovery/state-file.js";
import { DEFAULT_RETURN_WINDOW_MS } from "../apiservers/picker/picker.js";
import type { Replica } from "../apiservers/health/replica.js";
import { ApiserverPool } from "../apiservers/pool.js";
import { HedgePolicy } from "./hedge-policy.js";

/** Enough for a busy controller's workers to find warm connections. */
const MAX_IDLE_CONNECTIONS = 64;
/** A replica that loses a race goes second for this long, by when a trial has had its say. */
const OUTRUN_MS = 2 * SECOND;

export interface CredentialSource {
  current(): Promise<Identity>;
  rejected(identity: Identity): void;
  close(): void;
}

export interface FailoverClientOptions {
  readonly seeds: readonly Endpoint[];
  readonly credentials: CredentialSource;
  /** Reading the credentials runs a plugin, which may ask a person to log in. So only a call may set that off. */
  readonly interactive: boolean;
  readonly discover?: boolean;
  readonly log?: Log;
  readonly problems?: Problems;
  readonly stateFile?: StateFile;
  /** Told of each answer to a call, for metrics. */
  readonly onAnswer?: (answer: CompletedCall) => void;
}

export interface CompletedCall {
  readonly method: string;
  readonly status: number;
  readonly address: string;
  readonly tookMs: number;
}

/** What a program's calls share: the uplink, the credentials, and warm connections to each replica. */
export class FailoverClient {
  readonly pool: ApiserverPool;
  readonly hedging = new HedgePolicy(systemClock);
  /** The latest credentials, for probes. */
  identity: Identity;
  private readonly closing = new AbortController();
  private readonly channels = new Map<Replica, Channel>();
  private readonly outrunUntil = new WeakMap<Replica, number>();
  private readonly refreshing = new PeriodicTask(systemClock, () =>
    this.currentIdentity().then(
      () => REREAD_MS,
      () => REREAD_MS,
    ),
  );

  /** Rejects if the credentials cannot be read. */
  static async open(options: FailoverClientOptions): Promise<FailoverClient> {
    const client = new FailoverClient(options, await options.credentials.current());
    await client.pool.recall();
    client.pool.setSeeds(options.seeds);
    client.pool.picker.start();
    return client;
  }

  private constructor(
    private readonly options: FailoverClientOptions,
    identity: Identity,
  ) {
    const { log = silentLog, discover } = options;
    this.identity = identity;
    setMaxListeners(0, this.closing.signal);
    this.pool = new ApiserverPool({
      credentials: this,
      returnWindowMs: DEFAULT_RETURN_WINDOW_MS,
      discover,
      stateFile: options.stateFile,
      log,
      problems: options.problems ?? new Problems(log),
    });
    this.pool.picker.on("cut", (replica) => this.channels.get(replica)?.disconnect());
    this.pool.picker.on("removed", (replica) => {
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

  noteAnswer(answer: CompletedCall): void {
    this.options.onAnswer?.(answer);
  }

  rejected(identity: Identity): void {
    this.options.credentials.rejected(identity);
  }

  /** Best first: the uplink's order, but for a replica that has just been too slow, or is drained. */
  replicas(): readonly Replica[] {
    const all = this.pool.picker.order;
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
        knownAs: this.pool.entryOf(replica)?.knownAs,
      });
    this.channels.set(replica, channel);
    return channel;
  }

  async close(): Promise<void> {
    this.closing.abort(new DOMException("the cluster was closed", "AbortError"));
    this.options.credentials.close();
    for (const channel of this.channels.values()) channel.disconnect();
    await Promise.all([this.pool.close(), this.refreshing.stop()]);
  }
}
