import { messageOf } from "../../base/errors.js";
import { type Clock, jitter, type Random, SECOND, Timer } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import type { ApiProber, IdentitySource } from "../probing/api-prober.js";
import type { ApiProbers } from "../probing/api-probers.js";
import type { Replica } from "../health/replica.js";
import { DISCOVERY_INTERVAL_MS, discoveryInterval, PROBE_JITTER } from "../health/schedule.js";
import { type HealthState, isOut } from "../picker/order.js";
import type { Picker } from "../picker/picker.js";
import { describeReplica } from "../replica-log.js";
import type { ClusterProofs } from "../vetting/cluster-proofs.js";
import { SERVICE_IP_LOOKUPS } from "./lookups.js";
import type { Roster } from "./roster.js";

/** A failed read of the endpoints usually means a failing replica, and another is in use by then. */
const RETRY_MS = 5 * SECOND;

export interface DiscovererContext {
  readonly picker: Picker;
  readonly roster: Roster;
  readonly probers: ApiProbers;
  readonly proofs: ClusterProofs;
  readonly credentials: IdentitySource;
  readonly clock: Clock;
  readonly random: Random;
  readonly problems: Problems;
  /** With this, the `kubernetes` ClusterIP is read too. */
  readonly onServiceIp: ((ip: string) => void) | undefined;
}

/** Reads the `kubernetes` endpoints, at intervals and whenever a replica comes or goes, and gives them to the roster. */
export class Discoverer {
  private hasServiceIp = false;
  private closed = false;
  private readonly reading: PeriodicTask;
  private readonly soon: Timer;

  constructor(private readonly context: DiscovererContext) {
    this.reading = new PeriodicTask(context.clock, () => this.read());
    this.soon = new Timer(context.clock);
    context.picker.on("state", (replica, from) => this.stateChanged(replica, from));
    context.proofs.on("identified", () => this.readSoon());
  }

  /** The picker has put the replicas in their new order by then. */
  readSoon(): void {
    this.soon.set(0, () => void this.reading.run());
  }

  close(): void {
    this.closed = true;
    void this.reading.stop();
  }

  /** A replica that comes or goes is often one of several being replaced. A false alarm is no news, unless nothing is known yet. */
  private stateChanged({ state }: Replica, from: HealthState): void {
    const { roster } = this.context;
    if (isOut(state) ? state !== "unproven" : state === "healthy" && (from !== "suspect" || !roster.hasList))
      this.readSoon();
  }

  private async read(): Promise<number> {
    const { picker, roster, probers, proofs, problems, random } = this.context;
    // An apiserver that is shutting down still serves for a while, and may be the last to know of its successor.
    const replica = picker.order.find(({ state }) => state === "healthy" || state === "draining");
    if (!replica) return DISCOVERY_INTERVAL_MS;
    const prober = probers.of(replica);
    try {
      const listing = await proofs.readEndpoints(replica);
      this.reportAccess(prober, listing !== undefined);
      if (listing && proofs.isProven(replica)) {
        roster.setListed(listing.addresses);
        await this.findServiceIp(prober);
      }
      // While the prober remembers a 401, trying again costs no request.
      if (prober.rejectsCredentials) return RETRY_MS;
      return jitter(discoveryInterval(picker.order.length), PROBE_JITTER, random);
    } catch (error) {
      // While the replica is failing, its own state says so.
      if (replica.state === "healthy" && !this.closed) {
        problems.set(
          "discovery",
          `cannot read the endpoints of default/kubernetes from ${describeReplica(replica)}: ${messageOf(error)}`,
        );
        replica.reportFailedRead();
      }
      return jitter(RETRY_MS, PROBE_JITTER, random);
    }
  }

  private reportAccess(prober: ApiProber, isAllowed: boolean): void {
    const { problems, credentials } = this.context;
    const { identity } = credentials;
    if (isAllowed || !identity) return problems.set("discovery", undefined);
    const consequence = "replicas are not discovered, and a loss of etcd is noticed later";
    if (prober.rejectsCredentials)
      return problems.set(
        "discovery",
        `${consequence}: every apiserver rejects the credentials (401), which may have expired`,
        AFFECTS_TRAFFIC,
      );
    const cause = identity.anonymous
      ? "the credentials may neither get nor list the endpoints of default/kubernetes; a kubelet's or kube-proxy's may"
      : "there are no credentials";
    problems.set("discovery", `${consequence}: ${cause}`);
  }

  private async findServiceIp(prober: ApiProber): Promise<void> {
    const { onServiceIp } = this.context;
    if (!onServiceIp || this.hasServiceIp) return;
    const serviceIp = await prober.lookUp(SERVICE_IP_LOOKUPS);
    if (!serviceIp) return;
    this.hasServiceIp = true;
    onServiceIp(serviceIp);
  }
}
