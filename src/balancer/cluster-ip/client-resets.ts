import type { Endpoint } from "../../base/address.js";
import { familyOf } from "../../base/subnet.js";
import { type Clock, SECOND, sleep } from "../../base/time/clock.js";
import type { NftablesClient } from "../../kernel/nftables/client.js";
import { additions, type Command, transactionsFor } from "../../kernel/nftables/ruleset/commands.js";
import { DesiredRuleset } from "../../kernel/nftables/ruleset/desired-ruleset.js";
import type { NftSet } from "../../kernel/nftables/ruleset/objects.js";
import { TABLES } from "../../kernel/nftables/tables.js";
import { requireSendingFrom, sendSyns } from "../../kernel/tcp/syn.js";
import { RESET_TIMEOUT_MS, resetObjects, resetSets } from "./reset-rules.js";
import { trafficKey } from "./traffic-sets.js";

/** A local client answers at once, so the first pause is short. Each later one is twice as long. */
const FIRST_PAUSE_MS = 5;
/** A socket answers one SYN in 500 ms (tcp_invalid_ratelimit), so every second round gets past that. */
const LONGEST_PAUSE_MS = 275;
/** On older kernels all sockets share about 1,000 answers a second (tcp_challenge_ack_limit). This outlasts two such seconds. */
const GIVE_UP_AFTER_SILENCE_MS = 2.5 * SECOND;
/** The last round must end before the sets' elements do, even on a starved node. */
const GIVE_UP_AFTER_MS = RESET_TIMEOUT_MS - 15 * SECOND;

export interface ResetResult {
  /** A client counts as woken once it has shown that its connection has ended. */
  readonly woken: number;
  /** The refusal is the kernel's reason, if it would not send a SYN to a client that is not yet woken. */
  readonly refusal: Error | undefined;
}

/** Gives clients of the ClusterIP a real TCP reset, by the rules of reset-rules.ts. Resets may overlap. */
export class ClientResets {
  private inProgress = 0;
  private isStopped = false;

  constructor(
    private readonly nftables: Pick<NftablesClient, "transact" | "dryRun" | "listElements">,
    private readonly clock: Clock,
  ) {}

  /** Rejects, with the remedy, if the kernel would refuse the rules or the SYNs. It changes nothing. */
  async check(ip: string): Promise<void> {
    requireSendingFrom(ip);
    const desired = new DesiredRuleset();
    desired.replace([], resetObjects(ip));
    await this.nftables.dryRun(TABLES.balancer, transactionsFor(desired.takeChanges()).flat());
  }

  /** Resets the connections from `clients` that `ip` leads to `replica`. Their conntrack entries must stay until it resolves. */
  async reset(ip: string, replica: Endpoint, clients: readonly Endpoint[]): Promise<ResetResult> {
    const sets = resetSets(familyOf(ip));
    const flushes = Object.values(sets).map(({ name }): Command => ({ verb: "flush set", name }));
    // A balancer that was killed may have left elements.
    const start = this.inProgress === 0 ? flushes : [];
    this.inProgress++;
    try {
      await this.nftables.transact(TABLES.balancer, [
        ...start,
        ...adding(sets.replicas, [replica]),
        ...adding(sets.clients, clients),
      ]);
      return await this.wake(ip, clients, sets.ended);
    } finally {
      this.inProgress--;
      if (this.inProgress === 0) await this.nftables.transact(TABLES.balancer, flushes);
    }
  }

  /** Each reset in progress ends after its present round. */
  stop(): void {
    this.isStopped = true;
  }

  /** The first SYN draws the packet that the rule answers with a reset. The client's own reset to a later SYN is the proof. */
  private async wake(ip: string, clients: readonly Endpoint[], ended: NftSet): Promise<ResetResult> {
    const { clock } = this;
    const startedAt = clock.now();
    let progressAt = startedAt;
    let waiting = clients;
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      const roundAt = clock.now();
      const refusal = await sendSyns(waiting.map((to) => ({ from: { host: ip, port: 0 }, to })));
      await sleep(clock, pauseMs);
      const proofs = await this.nftables.listElements(TABLES.balancer, ended.name);
      const rest = waiting.filter((client) => !proofs.has(trafficKey(client)));
      if (rest.length < waiting.length) progressAt = clock.now();
      waiting = rest;
      const isHopeless = roundAt - progressAt > GIVE_UP_AFTER_SILENCE_MS || clock.now() - startedAt > GIVE_UP_AFTER_MS;
      if (waiting.length === 0 || isHopeless || this.isStopped)
        return { woken: clients.length - waiting.length, refusal };
    }
  }
}

function adding(set: NftSet, endpoints: readonly Endpoint[]): Command[] {
  return additions(set, new Map(endpoints.map((endpoint) => [trafficKey(endpoint), ""])));
}
