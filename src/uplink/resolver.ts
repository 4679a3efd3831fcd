import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import { canonicalIp, type Endpoint } from "../base/address.js";
import { Chore } from "../base/chore.js";
import { type Clock, SECOND } from "../base/clock.js";
import { codeOf, messageOf } from "../base/errors.js";
import type { Problems } from "../base/log.js";

/** The system's resolver gives no TTL. This is a usual one for a name that moves. */
const LOOKUP_INTERVAL_MS = 30 * SECOND;
/** At boot the network is often a moment behind us. */
const RETRY_INTERVAL_MS = 2 * SECOND;

/** Looks the seeds' DNS names up, again and again. Each has its own rhythm, so a name that hangs delays no other. */
export class Resolver {
  private readonly chores = new Map<string, Chore>();

  constructor(
    private readonly clock: Clock,
    private readonly problems: Problems,
    private readonly onRecords: (name: string, ips: string[]) => void,
    /** While nothing serves, a changed record may be the way out, so names are looked up more often. */
    private readonly isUrgent: () => boolean,
  ) {}

  follow(seeds: readonly Endpoint[]): void {
    const names = new Set(seeds.map(({ host }) => host).filter((host) => !isIP(host)));
    for (const [name, chore] of this.chores) {
      if (names.delete(name)) continue;
      void chore.stop();
      this.chores.delete(name);
      this.problems.set(`dns ${name}`, undefined);
    }
    for (const name of names) {
      const chore = new Chore(this.clock, () => this.resolve(name));
      this.chores.set(name, chore);
      void chore.run();
    }
  }

  refresh(): void {
    for (const chore of this.chores.values()) void chore.run();
  }

  private async resolve(name: string): Promise<number> {
    const result = await lookup(name, { all: true }).catch((error: unknown) => codeOf(error) ?? messageOf(error));
    if (!this.chores.has(name)) return LOOKUP_INTERVAL_MS;
    const failed = typeof result === "string";
    this.problems.set(
      `dns ${name}`,
      failed ? `cannot look up ${name} (${result}); any addresses it had before stay in use` : undefined,
    );
    if (!failed)
      this.onRecords(name, [...new Set(result.flatMap(({ address }) => canonicalIp(address) ?? []))].toSorted());
    return failed || this.isUrgent() ? RETRY_INTERVAL_MS : LOOKUP_INTERVAL_MS;
  }
}
