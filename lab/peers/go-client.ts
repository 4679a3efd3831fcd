// The measuring client: a Go program on real client-go, which writes, reads and watches from its start to its stop.
import { createInterface } from "node:readline";
import type { Apiserver } from "../cluster/apiserver.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";
import { type ClientEvent, type Experience, monotonicMs, successesOf, summarise } from "./go-client-events.js";

/** A controller has a few workers, and each waits for its write. */
const CONTROLLER_WRITERS = 4;
/** A write to etcd's dead leader fails after 7 s, and ten are due in a second, so this many writers never all wait for one. */
export const TIRELESS_WRITERS = 100;
/** This read needs etcd, and its answer is small. */
const READ_PATH = "/api/v1/namespaces/default";
/** This many successes take half a second, which shows that the first was no fluke. */
const RECOVERY_SUCCESSES = 5;
/** The program prints CLOCK_MONOTONIC, which is ahead of `performance.now()` by this much. */
const CLOCK_OFFSET_MS = monotonicMs() - performance.now();

export interface GoClientOptions {
  /** A write is due every 100 ms, and starts once one of this many writers is idle. */
  readonly writers?: number;
  /** One reader gets this path, every 100 ms at most. */
  readonly readPath?: string;
  /** The reflector follows this client's writes. By default it follows its own, so it is silent while they fail. */
  readonly watches?: GoClient;
}

/** A client takes the name of one that has stopped, so that their ConfigMaps do not pile up. */
const freeNames: string[] = [];
let namesMade = 0;

/** Every time is on the clock of `performance.now()`. */
export class GoClient {
  readonly events: ClientEvent[] = [];

  private constructor(
    private readonly cluster: Cluster,
    /** Its ConfigMaps are named after it. */
    readonly name: string,
    readonly process: LabProcess,
  ) {
    void process.exited.then(() => freeNames.push(name));
    createInterface({ input: process.child.stdout }).on("line", (line) => {
      const event: ClientEvent = JSON.parse(line);
      const startedAt = (event.startedAt ?? event.at) - CLOCK_OFFSET_MS;
      this.events.push({ ...event, at: event.at - CLOCK_OFFSET_MS, startedAt });
    });
  }

  /** Resolves once it has written, read and seen a watch event. Its user must be able to write ConfigMaps in `default`. */
  static async start(
    cluster: Cluster,
    host: Host,
    kubeconfig: string,
    { writers = CONTROLLER_WRITERS, readPath = READ_PATH, watches }: GoClientOptions = {},
  ): Promise<GoClient> {
    const { GO_CLIENT } = process.env;
    if (!GO_CLIENT) throw new Error("lab/peers/go-client is not built: use `npm test`, or set GO_CLIENT to its path");
    const name = freeNames.pop() ?? `go-client-${++namesMade}`;
    const flags = { kubeconfig, name, writers, read: readPath, watch: watches?.name ?? name };
    const command = [GO_CLIENT, ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`)];
    const client = new GoClient(cluster, name, host.spawn(command));
    await client.process.until("client-go to write, read and watch", () => client.hasWorkedSince(0, 1));
    return client;
  }

  /** The replica of its newest connection, which may have ended since. */
  get replica(): Apiserver | undefined {
    return this.replicaOf(this.events.findLast(({ kind }) => kind === "connected")?.connection);
  }

  /** Returns the replica whose name was in the certificate of one of its connections. */
  replicaOf(connection: string | undefined): Apiserver | undefined {
    const opening = this.events.findLast((event) => event.kind === "connected" && event.connection === connection);
    return this.cluster.replicas.find(({ name }) => opening?.names?.includes(name));
  }

  /** Returns what it has been through since `from`. A gap that has not ended counts up to `to`. */
  since(from: number, to: number = performance.now()): Experience {
    return summarise(this.events, from, to);
  }

  /** Resolves to whether writes and reads that began after this call succeeded in time, and the watch delivered. */
  recovers(timeoutMs?: number): Promise<boolean> {
    const from = performance.now();
    const hasRecovered = (): boolean => this.hasWorkedSince(from, RECOVERY_SUCCESSES);
    return waitFor("client-go to recover", hasRecovered, timeoutMs).catch(() => false);
  }

  async stop(): Promise<void> {
    await this.process.stop();
  }

  private hasWorkedSince(from: number, successes: number): boolean {
    const kinds = ["write", "read", "watch event"] as const;
    return kinds.every((kind) => successesOf(this.events, kind, from).length >= successes);
  }
}
