import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { type Backoff, backoffMs } from "../../base/time/backoff.js";
import { type Clock, MINUTE, SECOND, Timer } from "../../base/time/clock.js";
import type { Log } from "../../daemon/log.js";
import { type EndpointsListing, MissingObjectError, REPLICA_LOOKUPS } from "../discovery/lookups.js";
import type { Memory } from "../discovery/memory.js";
import type { ClusterId } from "../discovery/state-file.js";
import type { IdentitySource } from "../probing/api-prober.js";
import type { ApiProbers } from "../probing/api-probers.js";
import type { Replica } from "../health/replica.js";
import type { Objection } from "../health/state.js";
import { isOut } from "../picker/order.js";
import type { Picker } from "../picker/picker.js";
import { clusterOfMostSeeds, contradicts, identifyCluster } from "./cluster-identity.js";

const RETRY_BACKOFF: Backoff = { firstMs: SECOND, maxMs: MINUTE };

export interface ClusterProofsContext {
  readonly picker: Picker;
  readonly probers: ApiProbers;
  readonly memory: Memory;
  readonly credentials: IdentitySource;
  readonly clock: Clock;
  readonly log: Log;
  isSeed(replica: Replica): boolean;
}

interface Proof {
  /** A claim holds only until the next connection is opened, since that may reach another process. */
  claim?: { readonly id: ClusterId; readonly connectionsOpened: number };
  /** Since its claim the replica has been out, or has answered as ours would not, so its address may have changed hands. */
  mustProve: boolean;
  /** Why the latest attempts got no claim. */
  failure?: { readonly cause: string; readonly count: number; readonly retryAt: number };
  /** No replica lets these credentials read the endpoints, so this one cannot be asked to. */
  isExcused: boolean;
  isAsking: boolean;
}

/**
 * A certificate shows only that a replica has the cluster's CA, which another cluster may share. So each replica must also
 * show the cluster's own `kubernetes` endpoints, which are known by their UID.
 */
export class ClusterProofs extends EventEmitter<{ identified: []; reviewed: [] }> {
  private readonly proofs = new WeakMap<Replica, Proof>();
  private readonly retry: Timer;
  private closed = false;

  constructor(private readonly context: ClusterProofsContext) {
    super();
    this.retry = new Timer(context.clock);
    context.picker.on("order", () => this.review());
  }

  isProven(replica: Replica): boolean {
    const claim = this.claimOf(replica);
    const known = this.context.memory.state.cluster;
    return claim !== undefined && known !== undefined && !contradicts(claim, known);
  }

  isExcused(replica: Replica): boolean {
    return this.proofOf(replica).isExcused;
  }

  /** Whether the replica is about to say which cluster it belongs to. */
  isAwaited(replica: Replica): boolean {
    const { isExcused, failure } = this.proofOf(replica);
    return this.hasCredentials && replica.mayServe && !this.claimOf(replica) && !isExcused && !failure;
  }

  /** Resolves to undefined if the credentials may not read them. */
  async readEndpoints(replica: Replica): Promise<EndpointsListing | undefined> {
    const listing = await this.context.probers.of(replica).lookUp(REPLICA_LOOKUPS);
    if (listing) this.takeClaim(replica, listing);
    else this.proofOf(replica).claim = undefined;
    this.review();
    return listing;
  }

  review(): void {
    if (this.closed) return;
    const { picker, clock } = this.context;
    const now = clock.now();
    this.identify();
    for (const replica of picker.order) {
      const proof = this.proofOf(replica);
      const { state } = replica.health.established;
      if (isOut(state) && state !== "draining") Object.assign(proof, { mustProve: true, failure: undefined });
      replica.setObjection("cluster", this.objectionTo(replica));
      const isDue = !proof.isAsking && !proof.isExcused && now >= (proof.failure?.retryAt ?? 0);
      if (this.hasCredentials && isDue && state === "healthy" && (proof.mustProve || !this.claimOf(replica)))
        void this.ask(replica, proof);
    }
    const retries = picker.order.flatMap((each) => this.proofOf(each).failure?.retryAt ?? []);
    const retryAt = Math.min(...retries.filter((at) => at > now));
    if (retryAt < Infinity) this.retry.set(retryAt - now, () => this.review());
    this.emit("reviewed");
  }

  close(): void {
    this.closed = true;
    this.retry.clear();
  }

  private get hasCredentials(): boolean {
    return this.context.credentials.identity?.anonymous !== undefined;
  }

  private proofOf(replica: Replica): Proof {
    const proof = this.proofs.get(replica) ?? { mustProve: false, isExcused: false, isAsking: false };
    this.proofs.set(replica, proof);
    return proof;
  }

  private claimOf(replica: Replica): ClusterId | undefined {
    const { claim } = this.proofOf(replica);
    const { connectionsOpened } = this.context.probers.of(replica).channel;
    return claim?.connectionsOpened === connectionsOpened ? claim.id : undefined;
  }

  private async ask(replica: Replica, proof: Proof): Promise<void> {
    proof.isAsking = true;
    const cause = await this.whyNoClaim(replica).catch((error: unknown) => {
      // A busy or slow replica keeps the benefit of the doubt, but ours would have the endpoints.
      proof.mustProve ||= error instanceof MissingObjectError;
      return messageOf(error);
    });
    const count = proof.failure?.count ?? 0;
    const retryAt = this.context.clock.now() + backoffMs(RETRY_BACKOFF, count);
    proof.failure = cause === undefined ? undefined : { cause, count: count + 1, retryAt };
    proof.isAsking = false;
    this.review();
  }

  private async whyNoClaim(replica: Replica): Promise<string | undefined> {
    const { picker, probers } = this.context;
    const prober = probers.of(replica);
    if (this.proofOf(replica).failure) prober.forgetRefusals();
    const listing = await prober.lookUp(REPLICA_LOOKUPS);
    if (listing) return void this.takeClaim(replica, listing);
    const witness = picker.order.find(
      (other) => other !== replica && other.state === "healthy" && this.isProven(other),
    );
    const isAllowedElsewhere = witness !== undefined && (await this.readEndpoints(witness)) !== undefined;
    const proof = this.proofOf(replica);
    proof.isExcused = !isAllowedElsewhere;
    proof.mustProve ||= isAllowedElsewhere;
    return isAllowedElsewhere ? `it forbids that, and ${witness.name} allows it` : undefined;
  }

  private takeClaim(replica: Replica, { resource, uid }: EndpointsListing): void {
    const { picker, probers, memory } = this.context;
    const { connectionsOpened, certificate } = probers.of(replica).channel;
    const id = { resource, uid, ca: certificate?.ca ?? "" };
    const known = memory.state.cluster;
    // The same process has our endpoints under a new UID, so someone deleted them and the apiservers made them again.
    if (known && this.isProven(replica) && contradicts(id, known)) {
      for (const each of picker.order) this.proofOf(each).claim = undefined;
      memory.update({ cluster: id });
    }
    for (const each of picker.order) this.proofOf(each).isExcused = false;
    Object.assign(this.proofOf(replica), { claim: { id, connectionsOpened }, mustProve: false, failure: undefined });
  }

  private identify(): void {
    const { picker, memory, log, isSeed } = this.context;
    const { cluster: known, listed = [], isClusterConfirmed } = memory.state;
    const witnesses = picker.order.map((replica) => ({
      claim: this.claimOf(replica),
      isAwaited: this.isAwaited(replica),
      isListed: listed.includes(replica.address),
      isFallback: replica.attributes.fallback,
      isSeed: isSeed(replica),
    }));
    // The seeds have their say once. Later they may be old addresses that have all changed hands.
    const ofSeeds = isClusterConfirmed ? undefined : clusterOfMostSeeds(witnesses);
    if (ofSeeds) memory.update({ isClusterConfirmed: true });
    const cluster = ofSeeds ?? identifyCluster(known, witnesses);
    if (isDeepStrictEqual(cluster, known)) return;
    memory.update({ cluster });
    if (known && cluster && contradicts(cluster, known)) {
      // The old cluster's list would vote it back in.
      memory.update({ listed: [] });
      log.warn(
        { uid: cluster.uid },
        "most seeds or listed replicas now belong to another cluster than before, so that one is used",
      );
    }
    if (cluster) this.emit("identified");
  }

  private objectionTo(replica: Replica): Objection | undefined {
    const { state, file } = this.context.memory;
    const { claim, mustProve, failure, isExcused } = this.proofOf(replica);
    if (!state.cluster) return undefined;
    if (claim && contradicts(claim.id, state.cluster)) {
      const rebuilt = file ? `delete ${file.path} and restart kubemoor` : "restart this program";
      const reason = `it belongs to another cluster that has the same CA, so it is never used; remove it from the seeds, or only if the old cluster is gone for good, ${rebuilt}`;
      return { state: "foreign", reason, isBarring: true };
    }
    // With nothing to ask with, as when a kubelet's certificate has expired, the node must still be able to get a new one.
    if (isExcused || !this.hasCredentials) return undefined;
    const isListed = state.listed?.includes(replica.address) ?? true;
    const wasListed = state.replicas.some(({ ip, port }) => formatEndpoint({ host: ip, port }) === replica.address);
    if (!mustProve && (claim || (!failure && (isListed || !wasListed)))) return undefined;
    const reason = `it must show that it belongs to this cluster, by a read of the kubernetes endpoints${failure ? `: ${failure.cause}` : ""}`;
    return { state: "unproven", reason, isBarring: !isListed };
  }
}
