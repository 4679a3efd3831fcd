import type { Replica } from "../../apiservers/health/replica.js";
import type { Picker } from "../../apiservers/picker/picker.js";
import { describeReplica } from "../../apiservers/replica-log.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { countOf } from "../../base/text.js";
import { type Cancel, MINUTE, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Problems } from "../../daemon/problems.js";
import { forgetFlows, listFlows, type TrackedFlow } from "../../kernel/conntrack.js";
import { sendSyns } from "../../kernel/tcp/syn.js";
import type { ClientResets } from "./client-resets.js";

/** Reading conntrack costs a pass over its whole table, and can only show that a replica may be probed less. */
const RECOUNT_INTERVAL_MS = MINUTE;

/** The connections that go through the ClusterIP. They live in the kernel, so the balancer has to look them up. */
export class ClusterIpConnections {
  /** Whether the kernel allows what it takes to wake an idle client. */
  wakesPods = false;
  private frontend: Endpoint | undefined;
  private target: Replica | undefined;
  private counted = false;
  private readonly holds = new Map<Replica, Cancel>();
  /** The clients that a reset is waking. That takes seconds, in which they neither keep their replica in use nor count in a second reset. */
  private readonly waking = new Set<string>();
  private readonly counting = new PeriodicTask(systemClock, () => this.count());

  constructor(
    private readonly picker: Picker,
    private readonly resets: ClientResets,
    private readonly problems: Problems,
  ) {}

  async checkAbilities(ip: string): Promise<void> {
    const why = await this.resets.check(ip).then(() => undefined, messageOf);
    this.wakesPods = why === undefined;
    this.problems.set(
      "pods",
      why &&
        `when a replica is ejected, idle clients of the ClusterIP will notice late (client-go takes up to 30 s), since ${why}`,
    );
  }

  /** The rule now sends new connections to `target`. Until now they went to `before`, which is `frontend` if there was no rule. */
  async redirected(frontend: Endpoint, target: Replica | undefined, before: Endpoint): Promise<void> {
    this.frontend = frontend;
    this.target = target;
    // While our rule was missing or elsewhere, connections may have gone to any replica.
    this.counted = false;
    if (target) this.hold(target);
    // A client that is still repeating its SYN would go on repeating it to the same place.
    await this.reporting(() => forgetFlows(frontend, before, "unanswered"));
    void this.counting.run();
  }

  /** Ends the connections to `replica`. Resolves to how many there were, and how many of their clients were woken. */
  async resetTo(replica: Replica): Promise<{ connections: number; woken: number }> {
    const { frontend } = this;
    const result = { connections: 0, woken: 0 };
    // With nowhere better to reconnect to, ending them helps nobody.
    if (!frontend || replica === this.target) return result;
    await this.reporting(async () => {
      const flows = (await listFlows(frontend)).filter((flow) => leadsTo(flow, replica));
      const clients = flows.map(({ client }) => client).filter((client) => !this.waking.has(formatEndpoint(client)));
      if (flows.length > 0 && clients.length === 0) return;
      result.connections = clients.length;
      if (this.wakesPods && clients.length > 0) result.woken = await this.wake(frontend, replica, clients);
      // Waking can take seconds, and a replica that is the target again has new connections that must stay.
      const isBack = replica === this.target;
      // A client that was not woken now reaches another replica with its next packet, and gets its reset from there.
      await forgetFlows(frontend, replica.endpoint, isBack ? clients : "all");
      if (!isBack) await resetServerSides(flows);
    });
    if (replica !== this.target) this.release(replica);
    return result;
  }

  async countTo(replica: Replica): Promise<number> {
    return this.frontend ? (await listFlows(this.frontend)).filter((flow) => leadsTo(flow, replica)).length : 0;
  }

  /** Another rule may have sent a pod there, as a service proxy's does while ours has no lease. The next count releases the replica. */
  noteRequest(replica: Replica): void {
    replica.noteRequest();
    if (replica.mayServe) this.hold(replica);
  }

  close(): void {
    this.resets.stop();
    void this.counting.stop();
  }

  /** Resolves to how many clients were woken, and reports the others. */
  private async wake(frontend: Endpoint, replica: Replica, clients: readonly Endpoint[]): Promise<number> {
    const keys = clients.map(formatEndpoint);
    for (const key of keys) this.waking.add(key);
    // A replica that stayed in use would be ejected again for the same fault.
    if (replica !== this.target) this.release(replica);
    const { woken, refusal } = await this.resets
      .reset(frontend.host, replica.endpoint, clients)
      .catch((error: unknown) => ({ woken: 0, refusal: error }));
    for (const key of keys) this.waking.delete(key);
    const missed = clients.length - woken;
    const cause = refusal
      ? messageOf(refusal)
      : `they had gone already, or a firewall drops the untracked SYN that this host sends them from ${formatEndpoint(frontend)}; if so, accept it in the output chain`;
    this.problems.set(
      "idle clients",
      missed > 0
        ? `when ${describeReplica(replica)} was ejected, ${missed} of its ${countOf(clients.length, "client")} did not confirm the reset, and may have noticed late: ${cause}`
        : undefined,
    );
    return woken;
  }

  /** Marks as in use each replica that has connections, such as those made before this process started. */
  private async count(): Promise<number> {
    const { frontend, target } = this;
    if (!frontend || (this.counted && [...this.holds.keys()].every((replica) => replica === target)))
      return RECOUNT_INTERVAL_MS;
    await this.reporting(async () => {
      const flows = (await listFlows(frontend)).filter(({ client }) => !this.waking.has(formatEndpoint(client)));
      for (const replica of this.picker.order) {
        if (flows.some((flow) => leadsTo(flow, replica))) this.hold(replica);
        else if (replica !== target && replica !== this.target) this.release(replica);
      }
      // A connection to an address that we do not know yet may be to a replica that we are about to discover.
      this.counted = flows.every((flow) => this.picker.order.some((replica) => leadsTo(flow, replica)));
    });
    return RECOUNT_INTERVAL_MS;
  }

  private hold(replica: Replica): void {
    if (!this.holds.has(replica)) this.holds.set(replica, replica.hold());
  }

  private release(replica: Replica): void {
    this.holds.get(replica)?.();
    this.holds.delete(replica);
  }

  private async reporting(work: () => Promise<void>): Promise<void> {
    const why = await work().then(() => undefined, messageOf);
    this.problems.set(
      "ClusterIP connections",
      why && `open connections through the ClusterIP cannot be ended when a replica fails, since ${why}`,
    );
  }
}

/**
 * Has the replica drop its side too, so that a frozen one does not carry out old requests when it wakes. It answers the SYN
 * with an ACK, which meets no socket and so draws a reset. One that misses this gets the reset when it next sends.
 */
async function resetServerSides(flows: readonly TrackedFlow[]): Promise<void> {
  await sendSyns(flows.map(({ translatedClient, backend }) => ({ from: translatedClient, to: backend })));
}

function leadsTo({ backend }: TrackedFlow, { address }: Replica): boolean {
  return formatEndpoint(backend) === address;
}
