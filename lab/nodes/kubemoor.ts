import { fileURLToPath } from "node:url";
import type { BalancerStatus, ReplicaStatus } from "../../src/balancer/status.js";
import type { Host } from "../network/host.js";
import { request, sumMetric } from "../network/http.js";
import type { LabProcess, SpawnOptions } from "../process.js";

/** The built executable, as users run it. */
export const KUBEMOOR = [process.execPath, fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url))];

/** Returns the last release's executable, which lab/setup/release.js has built. */
export function releasedKubemoor(): string[] {
  const { RELEASED_KUBEMOOR } = process.env;
  if (!RELEASED_KUBEMOOR) throw new Error("the last release is not built: set RELEASED_KUBEMOOR to its main.js");
  return [process.execPath, RELEASED_KUBEMOOR];
}

export interface DaemonSpawnOptions extends SpawnOptions {
  /** This command runs in place of KUBEMOOR. */
  readonly executable?: readonly string[];
}

export interface BalancerOptions extends DaemonSpawnOptions {
  readonly startTimeoutMs?: number;
  /** The balancer runs under this command, such as prlimit. */
  readonly wrapper?: readonly string[];
  readonly stateDir?: string;
}

export interface LogLine {
  readonly level: string;
  readonly msg: string;
  readonly [field: string]: unknown;
}

let balancersStarted = 0;

/** A `kubemoor balancer` process on a lab host, on ports of its own. */
export class LabBalancer {
  readonly port = 7500 + 2 * balancersStarted++;
  readonly address = `127.0.0.1:${this.port}`;
  readonly admin = `127.0.0.1:${this.port + 1}`;
  readonly stateDir: string;
  process!: LabProcess;

  private constructor(
    readonly host: Host,
    private readonly flags: readonly string[],
    private readonly options: BalancerOptions,
  ) {
    this.stateDir = options.stateDir ?? `/run/kubemoor-lab/state-${process.pid}-${this.port}`;
  }

  static async start(host: Host, flags: readonly string[], options: BalancerOptions = {}): Promise<LabBalancer> {
    const balancer = new LabBalancer(host, flags, options);
    await balancer.start();
    return balancer;
  }

  /** Starts the balancer, or starts it again with the same ports and state folder. */
  async start(flags: readonly string[] = this.flags): Promise<void> {
    const own = ["--listen", this.address, "--admin-listen", this.admin, "--state-dir", this.stateDir];
    const { wrapper = [], executable = KUBEMOOR, startTimeoutMs } = this.options;
    this.process = this.host.spawn([...wrapper, ...executable, "balancer", ...own, ...flags], this.options);
    await this.process.until(
      "the balancer to listen",
      () => this.process.stderr.includes("listening on"),
      startTimeoutMs,
    );
  }

  get log(): LogLine[] {
    return this.process.stderr
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  }

  /** Runs `kubemoor status` on its host. */
  async printStatus(...flags: readonly string[]): Promise<string> {
    const run = this.host.spawn([...KUBEMOOR, "status", "--admin-listen", this.admin, ...flags]);
    await run.exited;
    return run.stdout;
  }

  async status(): Promise<BalancerStatus> {
    if (this.host.name !== "hub") return JSON.parse(await this.printStatus("-o", "json")).balancer;
    return JSON.parse(await this.page("/status"));
  }

  async metric(name: string, ...having: readonly string[]): Promise<number> {
    return sumMetric(await this.page("/metrics"), name, ...having);
  }

  until(what: string, holds: (status: BalancerStatus) => unknown, timeoutMs?: number): Promise<BalancerStatus> {
    const attempt = async (): Promise<BalancerStatus | undefined> => {
      const status = await this.status();
      return holds(status) ? status : undefined;
    };
    return this.process.until(what, attempt, timeoutMs);
  }

  untilHealthy(count: number): Promise<BalancerStatus> {
    return this.until(
      `${count} healthy replicas`,
      ({ replicas }) => replicas.filter(({ state }) => state === "healthy").length === count,
    );
  }

  async untilState(address: string, state: string, timeoutMs?: number): Promise<ReplicaStatus> {
    const find = ({ replicas }: BalancerStatus): ReplicaStatus | undefined =>
      replicas.find((each) => each.address === address && each.state === state);
    return find(await this.until(`${address} to be ${state}`, find, timeoutMs)) as ReplicaStatus;
  }

  /** Returns the address of the replica that new connections go to. */
  async inUse(): Promise<string> {
    return (await this.status()).replicas.find(({ inUse }) => inUse)?.address ?? "";
  }

  async stop(): Promise<void> {
    await this.process.stop();
  }

  private async page(path: string): Promise<string> {
    // The caller is on the hub, and cannot reach another host's loopback.
    const script = `fetch("http://${this.admin}${path}").then((page) => page.text()).then(console.log)`;
    if (this.host.name !== "hub") return this.host.run([process.execPath, "--eval", script]);
    return (await request({ host: "127.0.0.1", port: this.port + 1, path })).body;
  }
}
