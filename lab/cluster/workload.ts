// Drives a steady stream of reads, writes and watch events, and records what became of each.
import type { Cluster } from "../../src/client/index.js";
import { sleep } from "../wait.js";

/** The workload needs only this of a client, so it can drive both kubemoor's library and the official client. */
export interface Driver {
  read(): Promise<unknown>;
  /** Creates a ConfigMap that holds `serial`, under a name that the server makes up, so that a repeat would show. */
  write(serial: number): Promise<unknown>;
  /** Calls back for each ADDED, until the driver is closed. */
  watch(onAdded: (serial: number, version: number) => void): void;
}

export interface Account {
  reads: number;
  failedReads: number;
  slowestReadMs: number;
  /** The client reported these writes as successful. */
  readonly confirmed: Set<number>;
  readonly failedWrites: Map<number, unknown>;
  readonly events: { readonly serial: number; readonly version: number }[];
}

const READERS = 4;
const READ_PAUSE_MS = 20;
const WRITERS = 4;

export class Workload {
  readonly account: Account = {
    reads: 0,
    failedReads: 0,
    slowestReadMs: 0,
    confirmed: new Set(),
    failedWrites: new Map(),
    events: [],
  };
  private running = true;
  private serial = 0;
  private readonly workers: Promise<void>[];

  constructor(driver: Driver, writePauseMs: number) {
    const { account } = this;
    driver.watch((serial, version) => account.events.push({ serial, version }));
    const read = async (): Promise<void> => {
      const startedAt = performance.now();
      await driver.read().catch(() => account.failedReads++);
      account.reads++;
      account.slowestReadMs = Math.max(account.slowestReadMs, performance.now() - startedAt);
    };
    const write = async (): Promise<void> => {
      const serial = this.serial++;
      await driver.write(serial).then(
        () => account.confirmed.add(serial),
        (error: unknown) => account.failedWrites.set(serial, error),
      );
    };
    const repeat = (count: number, step: () => Promise<void>, pauseMs: number): Promise<void>[] =>
      Array.from({ length: count }, async () => {
        while (this.running) await step().then(() => sleep(pauseMs));
      });
    this.workers = [...repeat(READERS, read, READ_PAUSE_MS), ...repeat(WRITERS, write, writePauseMs)];
  }

  async stop(): Promise<void> {
    this.running = false;
    await Promise.all(this.workers);
  }
}

export interface Audit {
  readonly appliedTwice: number;
  /** This counts the writes that were reported as successful but are not stored. */
  readonly missing: number;
  readonly lost: number;
  readonly repeated: number;
  readonly reordered: number;
}

/** Compares an account with `stored`, the serial of every ConfigMap that really exists. */
export function audit({ confirmed, events }: Account, stored: readonly number[]): Audit {
  const [exists, seen] = [new Set(stored), new Set(events.map(({ serial }) => serial))];
  return {
    appliedTwice: stored.length - exists.size,
    missing: [...confirmed].filter((serial) => !exists.has(serial)).length,
    lost: [...exists].filter((serial) => !seen.has(serial)).length,
    repeated: events.length - new Set(events.map(({ version }) => version)).size,
    reordered: events.filter(({ version }, index) => version < (events[index - 1]?.version ?? 0)).length,
  };
}

export interface Numbered {
  metadata?: { generateName?: string; resourceVersion?: string };
  data?: Record<string, string>;
}

export function numbered(serial: number): Numbered {
  return { metadata: { generateName: `serial-${serial}-` }, data: { serial: String(serial) } };
}

export function libraryDriver(cluster: Cluster, namespace: string): Driver {
  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  return {
    read: () => cluster.get("/api/v1/namespaces/default"),
    write: (serial) => cluster.create(path, numbered(serial)),
    async watch(onAdded) {
      for await (const { object } of cluster.watch<Numbered>(path))
        onAdded(Number(object.data?.serial), Number(object.metadata?.resourceVersion));
    },
  };
}
