import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import { canonicalIp, type Endpoint } from "../../base/address.js";
import { codeOf, messageOf } from "../../base/errors.js";
import { type Clock, SECOND } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Problems } from "../../daemon/problems.js";

/** The system's resolver gives no TTL. This is a usual one for a name that moves. */
const LOOKUP_INTERVAL_MS = 30 * SECOND;
/** At boot the network is often a moment behind us. */
const RETRY_INTERVAL_MS = 2 * SECOND;

/** Looks the seeds' DNS names up, again and again. Each has a task of its own, so a name that hangs delays no other. */
export class SeedResolver {
  private readonly tasks = new Map<string, PeriodicTask>();

  constructor(
    private readonly clock: Clock,
    private readonly problems: Problems,
    private readonly onRecords: (name: string, ips: string[]) => void,
    /** While nothing serves, a changed record may be the way out, so names are looked up more often. */
    private readonly isUrgent: () => boolean,
  ) {}

  follow(seeds: readonly Endpoint[]): void {
    const names = new Set(seeds.map(({ host }) => host).filter((host) => !isIP(host)));
    for (const [name, task] of this.tasks) {
      if (names.delete(name)) continue;
      void task.stop();
      this.tasks.delete(name);
      this.problems.set(`dns ${name}`, undefined);
    }
    for (const name of names) {
      const task = new PeriodicTask(this.clock, () => this.resolve(name));
      this.tasks.set(name, task);
      void task.run();
    }
  }

  refresh(): void {
    for (const task of this.tasks.values()) void task.run();
  }

  private async resolve(name: string): Promise<number> {
    const result = await lookup(name, { all: true }).catch((error: unknown) => codeOf(error) ?? messageOf(error));
    if (!this.tasks.has(name)) return LOOKUP_INTERVAL_MS;
    const failed = typeof result === "string";
    this.problems.set(
      `dns ${name}`,
      failed ? `cannot look up ${name} (${result}); any addresses that it had before stay in use` : undefined,
    );
    if (!failed)
      this.onRecords(name, [...new Set(result.flatMap(({ address }) => canonicalIp(address) ?? []))].toSorted());
    return failed || this.isUrgent() ? RETRY_INTERVAL_MS : LOOKUP_INTERVAL_MS;
  }
}
