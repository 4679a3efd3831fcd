import { get } from "node:http";
import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import { type Reply, request } from "../network/http.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";

const READ_INTERVAL_MS = 100;
/** This read needs etcd, as a Lease renewal does. */
const READ_PATH = "/api/v1/namespaces/default";
/** The answer takes several packets. */
export const LARGE_READ_PATH = "/api/v1";

export interface OpenWatch {
  /** The watch ended at this time, on the clock of `performance.now()`. */
  endedAt: number | undefined;
  received: string;
  close(): void;
}

/** A real client-go client with one long HTTP/2 connection: `kubectl proxy`, driven over a Unix socket. */
export class ClientGo {
  private constructor(
    readonly process: LabProcess,
    private readonly socketPath: string,
  ) {}

  static async start(cluster: Cluster, host: Host, kubeconfig: string): Promise<ClientGo> {
    const socketPath = cluster.path("kubectl.sock");
    const process = host.spawn(["kubectl", "proxy", "--kubeconfig", kubeconfig, "--unix-socket", socketPath]);
    const client = new ClientGo(process, socketPath);
    await process.until("kubectl proxy to reach the API", async () => (await client.get(READ_PATH)).status === 200);
    return client;
  }

  get(path: string): Promise<Reply> {
    return request({ socketPath: this.socketPath, path });
  }

  /** Returns the advertised address of the replica that this client is connected to. */
  async replica(): Promise<string> {
    return JSON.parse((await this.get("/api")).body).serverAddressByClientCIDRs[0].serverAddress;
  }

  /** Resolves once the watch has delivered its first event, after which it is idle. With no version, it would wait for etcd's progress notice. */
  async watch(path: string = "/api/v1/namespaces?watch=1&resourceVersion=0"): Promise<OpenWatch> {
    const outgoing = get({ socketPath: this.socketPath, path, agent: false }, (response) => {
      response.on("data", (chunk: Buffer) => (watch.received += chunk)).on("error", () => {});
    });
    const watch: OpenWatch = { endedAt: undefined, received: "", close: () => outgoing.destroy() };
    outgoing.on("error", () => {}).on("close", () => (watch.endedAt = performance.now()));
    await waitFor("the watch's first event", () => watch.received.includes("ADDED"));
    return watch;
  }

  startReading(path: string = READ_PATH): Reader {
    return new Reader(this, path);
  }

  async stop(): Promise<void> {
    await this.process.stop();
  }
}

/** Starts a read every 100 ms, whether or not the last has ended, and notes when one succeeds. */
export class Reader {
  longestGapMs = 0;
  failures = 0;
  private lastSuccessAt = performance.now();
  private readonly successfulStarts: number[] = [];
  private readonly timer: NodeJS.Timeout;

  constructor(client: ClientGo, path: string) {
    this.timer = setInterval(async () => {
      const startedAt = performance.now();
      const reply = await client.get(path).catch(() => undefined);
      if (reply?.status !== 200) return void this.failures++;
      this.noteGap();
      this.successfulStarts.push(startedAt);
    }, READ_INTERVAL_MS);
  }

  /** Resolves to whether ten reads that began after this call succeeded in time. */
  recovers(timeoutMs: number): Promise<boolean> {
    const from = performance.now();
    const enough = (): boolean => this.successfulStarts.filter((startedAt) => startedAt > from).length >= 10;
    return waitFor("reads to succeed", enough, timeoutMs).catch(() => false);
  }

  /** Returns the longest time without a successful read, in milliseconds. */
  stop(): number {
    clearInterval(this.timer);
    this.noteGap();
    return this.longestGapMs;
  }

  private noteGap(): void {
    this.longestGapMs = Math.max(this.longestGapMs, performance.now() - this.lastSuccessAt);
    this.lastSuccessAt = performance.now();
  }
}
