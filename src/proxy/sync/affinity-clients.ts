// Edits the sets that packets fill for session affinity.
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import type { Family } from "../../base/subnet.js";
import { HOUR, SECOND, sleep, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Problems } from "../../daemon/problems.js";
import { DECLARATIONS_ONLY, NftablesClient } from "../../kernel/nftables/client.js";
import { additions, deletions, inStages } from "../../kernel/nftables/ruleset/commands.js";
import { INTEGER, type Packed } from "../../kernel/nftables/ruleset/data-types.js";
import type { NftSet } from "../../kernel/nftables/ruleset/objects.js";
import { proxyTable } from "../../kernel/nftables/tables.js";
import { affinityIdOf, affinitySetOf } from "../nftables/affinity.js";
import { digest } from "../nftables/targets.js";
import type { Frontend } from "../routing/frontends.js";
import type { FrontendChange } from "../routing/ownership.js";
import type { Backend } from "../watch/slice.js";

/** Each attempt lists a whole set. */
const RETRY_MS = 5 * SECOND;
/** With nothing to do the task only waits for `sweep`, so any long time would serve. */
const IDLE_MS = HOUR;
/** Adding each element first keeps the transaction from failing on one that has just expired. A transaction holds 4,000. */
const KEYS_PER_DELETION = 2000;

/**
 * Forgets the clients of a backend that is no longer used. They have been given another since, and must not go back to the first
 * when it returns. Lists are read on a socket of its own, so that no change waits for one.
 */
export class AffinityClients {
  /** `uses` counts the routes that use each backend's number. */
  private readonly uses = new Map<Packed, number>();
  /** A set is in `planned` once it has lost a backend in the plan, and in `due` once it has lost it in the kernel too. */
  private readonly planned = new Map<string, NftSet>();
  private readonly due = new Map<string, NftSet>();
  private isFirstSync = true;
  private readonly reader = new NftablesClient();
  private readonly task = new PeriodicTask(systemClock, () => this.work());

  /** `writer` is the client whose changes the monitor knows as ours. */
  constructor(
    private readonly family: Family,
    private readonly writer: NftablesClient,
    private readonly problems: Pick<Problems, "set">,
  ) {}

  note(changes: readonly FrontendChange[]): void {
    for (const { after } of changes) this.count(after, 1);
    for (const { before } of changes) this.count(before, -1);
  }

  /** Call it when the kernel holds this family's latest rules. */
  sweep(): void {
    this.isFirstSync = false;
    for (const [name, set] of this.planned) this.due.set(name, set);
    if (this.planned.size > 0) void this.task.run();
    this.planned.clear();
  }

  /** 0.2.0 had a set for each backend. Their clients are copied before the first write deletes them, so that an upgrade moves none. */
  async copyFromSetsOfBackends(changes: readonly FrontendChange[]): Promise<void> {
    const frontends = changes.flatMap(({ after }) => (this.hasAffinity(after) ? after : []));
    const table = proxyTable(this.family);
    const names = new Set(
      frontends.length > 0 ? (await this.writer.listTable(table, DECLARATIONS_ONLY))?.sets.keys() : [],
    );
    if (![...names].some((name) => name.startsWith("clients_"))) return;
    for (const frontend of frontends) {
      const { service, servicePort } = frontend;
      const set = { ...affinitySetOf(frontend), elementTimeoutMs: (service.affinitySeconds ?? 0) * SECOND };
      for (const backend of chosenBackends(frontend)) {
        const name = `clients_${digest([service.key, servicePort.name, servicePort.protocol, formatEndpoint(backend)])}`;
        const clients = names.delete(name) ? [...(await this.writer.listElements(table, name)).keys()] : [];
        const id = INTEGER.pack(affinityIdOf(frontend, backend));
        for (const commands of inStages(additions(set, new Map(clients.map((client) => [client + id, ""])))))
          await this.writer.transact(table, [{ verb: "add set", set }, ...commands]);
      }
    }
  }

  private hasAffinity(frontend: Frontend | undefined): frontend is Frontend {
    return frontend?.family === this.family && frontend.service.affinitySeconds !== undefined;
  }

  private count(frontend: Frontend | undefined, change: 1 | -1): void {
    if (!this.hasAffinity(frontend)) return;
    // A backend may have gone while no proxy ran, so the first sync has every set looked at.
    let hasLostBackend = this.isFirstSync;
    for (const backend of chosenBackends(frontend)) {
      const id = INTEGER.pack(affinityIdOf(frontend, backend));
      const uses = (this.uses.get(id) ?? 0) + change;
      if (uses > 0) this.uses.set(id, uses);
      else hasLostBackend = this.uses.delete(id);
    }
    const set = affinitySetOf(frontend);
    if (hasLostBackend) this.planned.set(set.name, set);
  }

  private async work(): Promise<number> {
    const topic = `IPv${this.family} session affinity`;
    for (const set of this.due.values()) {
      const startedAt = systemClock.now();
      this.due.delete(set.name);
      try {
        await this.forgetUnused(set);
      } catch (error) {
        this.due.set(set.name, set);
        const effect = "clients of a backend that has gone are not forgotten, and may go back to it if it returns";
        this.problems.set(topic, `${effect}: ${messageOf(error)}`);
        return RETRY_MS;
      }
      // A Service that rolls must not keep a core busy with a large set.
      await sleep(systemClock, systemClock.now() - startedAt);
    }
    this.problems.set(topic, undefined);
    return IDLE_MS;
  }

  private async forgetUnused(set: NftSet): Promise<void> {
    const table = proxyTable(this.family);
    const keys = [...(await this.reader.listElements(table, set.name)).keys()];
    const unused = keys.filter((key) => !this.uses.has(key.slice(-INTEGER.bytes)));
    for (let at = 0; at < unused.length; at += KEYS_PER_DELETION) {
      const some = unused.slice(at, at + KEYS_PER_DELETION);
      await this.writer.transact(table, [
        ...additions(set, new Map(some.map((key) => [key, ""]))),
        ...deletions(set, some),
      ]);
    }
  }
}

function chosenBackends({ route, insideRoute }: Frontend): Backend[] {
  return [...route.choice.backends, ...(insideRoute?.choice.backends ?? [])];
}
