// One pass over the replicas for one request. The best replica gets it first, and the next gets a hedge if that one is
// slow or fails. A write is delivered at most once: see `commit`.
import { OutcomeUnknownError } from "../api/errors.js";
import { statusOf } from "../api/refusal.js";
import { isPassedOn, isPodLog } from "../api/request-path.js";
import { TransportError } from "../api/transport-error.js";
import type { Replica } from "../apiservers/health/replica.js";
import { isOut, mayServe } from "../apiservers/picker/order.js";
import { BodyTooLargeError, readBytes } from "../base/read-body.js";
import { Timer } from "../base/time/clock.js";
import type { Identity } from "../kubeconfig/credentials.js";
import { type ApiResponse, type Call, describeCall, type NoResponse } from "./call.js";
import type { FailoverClient } from "./client.js";

/** The limit is half of the longest string that Node.js can hold. A larger collection needs pages. */
export const MAX_RESPONSE_BYTES = 256 * 1024 * 1024;

interface Attempt {
  readonly replica: Replica;
  readonly startedAt: number;
  readonly abort: AbortController;
  /** When the replica first responded, with headers or with 100 Continue. */
  begunAt?: number;
}

export class HedgedRequest {
  /** Rejects with OutcomeUnknownError, or with the signal's reason. */
  readonly result: Promise<ApiResponse | NoResponse>;
  private resolve!: (result: ApiResponse | NoResponse) => void;
  private reject!: (error: unknown) => void;
  private readonly running = new Set<Attempt>();
  private readonly failures = new Map<Replica, unknown>();
  private readonly tried = new Set<Replica>();
  /** The attempt that may have had an effect. Once there is one, no other is made. */
  private committed: Attempt | undefined;
  /** One replica's error is kept, in case no other replica does better. */
  private errorResponse: ApiResponse | undefined;
  private readonly hedgeTimer: Timer;
  private readonly hedgeAfterMs: number | undefined;
  private readonly onAbort = (): void => this.fail(this.signal.reason);

  constructor(
    private readonly client: FailoverClient,
    private readonly identity: Identity,
    private readonly call: Call,
    private readonly signal: AbortSignal,
    private readonly excluded: Pick<ReadonlySet<Replica>, "has">,
  ) {
    this.result = new Promise((resolve, reject) => Object.assign(this, { resolve, reject }));
    this.hedgeTimer = new Timer(client.clock);
    this.hedgeAfterMs = client.hedgeAfterMs(call.size ?? "object");
    signal.addEventListener("abort", this.onAbort);
    if (signal.aborted) this.onAbort();
    else this.tryNext();
  }

  /** What lies beyond the apiserver may be slow or failing by itself, and must not be asked twice for that. */
  private get isPassedOn(): boolean {
    return this.call.kind === "opaque" || isPassedOn(this.call.path) || isPodLog(this.call.path);
  }

  private untried(): Replica | undefined {
    return this.client.replicas().find((replica) => !this.tried.has(replica) && !this.excluded.has(replica));
  }

  private tryNext(): void {
    const replica = this.untried();
    if (replica) this.start(replica);
    else if (this.running.size === 0) this.finish(this.errorResponse ?? { failures: this.failures });
  }

  private restartHedgeTimer(): void {
    if (this.hedgeAfterMs !== undefined) this.hedgeTimer.set(this.hedgeAfterMs, () => this.onSlow());
  }

  private onSlow(): void {
    this.restartHedgeTimer();
    for (const { replica, startedAt } of this.running) {
      if (this.client.clock.now() - startedAt >= replica.slowAfterMs) replica.reportSlow(startedAt);
    }
    if (this.committed || this.isPassedOn) return;
    // A healthy replica that has not been tried goes first, or one that keeps failing would take every hedge.
    if (this.untried()?.state !== "healthy") this.readmitRecovered();
    const next = this.untried();
    const allOut = [...this.running].every(({ replica }) => isOut(replica.state));
    if (next && (allOut || (this.isWorthHedging(next) && this.client.hedgePolicy.spend()))) this.start(next);
  }

  private isWorthHedging(next: Replica): boolean {
    if (!this.call.isCostly) return true;
    return next.state === "healthy" && ![...this.running].some(({ replica }) => mayServe(replica.state));
  }

  /** A replica that failed earlier in this pass may have recovered, while we wait on a last resort. */
  private readmitRecovered(): void {
    for (const replica of this.failures.keys()) {
      if (replica.state === "healthy" && this.failures.delete(replica)) this.tried.delete(replica);
    }
  }

  private start(replica: Replica): void {
    const attempt: Attempt = { replica, startedAt: this.client.clock.now(), abort: new AbortController() };
    this.tried.add(replica);
    this.failures.delete(replica);
    this.running.add(attempt);
    this.restartHedgeTimer();
    this.send(attempt).then(
      (result) => (this.running.delete(attempt) ? this.onResponse(attempt, result) : result.response.destroy()),
      (error: unknown) => this.running.delete(attempt) && this.onError(attempt, error),
    );
  }

  private async send(attempt: Attempt): Promise<ApiResponse> {
    const { replica, abort } = attempt;
    const { kind } = this.call;
    const wasReady = replica.isKnownReady;
    const response = await this.client.transport.channelFor(replica, kind).send(this.identity, {
      ...this.call,
      signal: abort.signal,
      onContinue: kind === "write" ? () => this.commit(attempt) : undefined,
      onSent: kind === "opaque" ? () => this.commit(attempt) : undefined,
    });
    attempt.begunAt ??= this.client.clock.now();
    const status = response.statusCode ?? 0;
    const staysOpen = status === 101 || (kind === "stream" && status < 300);
    // While the response is still arriving, the replica is not slow.
    const body = staysOpen
      ? Buffer.alloc(0)
      : await readBytes(response, MAX_RESPONSE_BYTES, () => this.running.has(attempt) && this.restartHedgeTimer());
    const isDoubtfulRefusal = !(wasReady && replica.isKnownReady) && isAccessRefusal(this.call, status, body);
    return { replica, status, response, body, delivered: this.committed === attempt, isDoubtfulRefusal };
  }

  /** The first attempt to get here ends all the others before its body leaves, so no second replica can get the body. */
  private commit(attempt: Attempt): boolean {
    if (!this.running.has(attempt)) return false;
    attempt.begunAt = this.client.clock.now();
    this.committed = attempt;
    this.abandonAllBut(attempt);
    return true;
  }

  private onResponse(attempt: Attempt, result: ApiResponse): void {
    const { replica, status, delivered } = result;
    replica.timesHeard++;
    // A replica that has only just started refuses what it will allow a second later, once its caches have filled.
    const tooEarly = status >= 400 && (isOut(replica.state) || replica.state === "unready");
    if (!delivered && !this.isPassedOn && (status >= 500 || tooEarly || result.isDoubtfulRefusal)) {
      this.errorResponse ??= result;
      replica.recheck();
      if (this.running.size > 0) return;
      const next = this.untried();
      if (next && !isOut(next.state) && this.client.hedgePolicy.spend()) return this.start(next);
    }
    this.client.hedgePolicy.noteResponse(this.call.size ?? "object", (attempt.begunAt ?? 0) - attempt.startedAt);
    this.abandonAllBut(attempt);
    this.finish(result);
  }

  private onError(attempt: Attempt, error: unknown): void {
    const { replica } = attempt;
    if (this.committed === attempt || error instanceof BodyTooLargeError || error instanceof TypeError)
      return this.fail(error);
    // The server may have closed a warm connection just as we used it, which is no reason to pass over it.
    if (error instanceof TransportError && error.closedWhileIdle) this.tried.delete(replica);
    this.failures.set(replica, error);
    replica.recheck();
    if (this.running.size === 0) this.tryNext();
  }

  private abandonAllBut(winner: Attempt | undefined): void {
    for (const attempt of this.running) {
      if (attempt === winner) continue;
      this.running.delete(attempt);
      attempt.abort.abort();
      if (!winner || attempt.startedAt > winner.startedAt) continue;
      this.client.deprioritise(attempt.replica);
      attempt.replica.reportSlow(attempt.startedAt);
    }
  }

  private fail(cause: unknown): void {
    this.reject(
      this.committed ? new OutcomeUnknownError(describeCall(this.call), this.committed.replica.address, cause) : cause,
    );
    this.abandonAllBut(undefined);
    this.cleanUp();
  }

  private finish(result: ApiResponse | NoResponse): void {
    this.resolve(result);
    this.cleanUp();
  }

  private cleanUp(): void {
    this.hedgeTimer.clear();
    this.signal.removeEventListener("abort", this.onAbort);
  }
}

/** A pod behind a proxy path may have acted before it answered 403, so there only an apiserver's own Status counts. */
function isAccessRefusal({ path }: Call, status: number, body: Buffer): boolean {
  if (status !== 401 && status !== 403) return false;
  return !isPassedOn(path) || statusOf(status, body).reason === (status === 401 ? "Unauthorized" : "Forbidden");
}
