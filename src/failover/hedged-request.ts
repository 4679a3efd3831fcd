// One pass over the replicas for one request. The best goes first, and the next joins in if it is slow or fails.
import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { BodyTooLargeError, readBytes } from "../api/channel.js";
import { TransportError } from "../api/transport-error.js";
import type { Identity } from "../kubeconfig/credentials.js";
import { isOut } from "../apiservers/picker/order.js";
import type { Replica } from "../apiservers/health/replica.js";
import { OutcomeUnknownError } from "../api/errors.js";
import type { Weight } from "./hedge-policy.js";
import type { FailoverClient } from "./client.js";
import { isPassedOn } from "../api/request-path.js";

/** Half of the longest string that Node can hold. A larger collection needs pages. */
const MAX_ANSWER_BYTES = 256 * 1024 * 1024;

export interface Call {
  readonly method: string;
  readonly path: string;
  readonly headers?: OutgoingHttpHeaders;
  readonly body?: Buffer;
  /**
   * - `read`: safe to repeat, so several replicas may have it at once.
   * - `stream`: a read whose answer goes on, and is handed over as soon as it begins.
   * - `write`: several may be offered it, and only the first to ask for the body (100 Continue) gets that.
   * - `opaque`: it may act with no body, as an exec or a proxied request does. It goes to one replica at a time.
   */
  readonly kind: "read" | "stream" | "write" | "opaque";
  readonly weight?: Weight;
}

export interface ApiResponse {
  readonly replica: Replica;
  readonly status: number;
  /** Still open for a stream that succeeded, and for an upgrade. */
  readonly response: IncomingMessage;
  readonly body: Buffer;
  /** The replica had all that it needed in order to act. */
  readonly delivered: boolean;
}

/** Nobody gave an answer, and nothing was applied. */
export interface NoResponse {
  readonly failures: ReadonlyMap<Replica, unknown>;
}

export function describe({ method, path }: Call): string {
  return `${method} ${path.split("?")[0]}`;
}

interface Attempt {
  readonly replica: Replica;
  readonly startedAt: number;
  readonly abort: AbortController;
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
  /** An error from one replica, kept in case no other does better. */
  private poorAnswer: ApiResponse | undefined;
  private readonly impatience: NodeJS.Timeout;
  private readonly onAbort = (): void => this.fail(this.signal.reason);

  constructor(
    private readonly client: FailoverClient,
    private readonly identity: Identity,
    private readonly call: Call,
    private readonly signal: AbortSignal,
    private readonly shunned: ReadonlySet<Replica>,
  ) {
    this.result = new Promise((resolve, reject) => Object.assign(this, { resolve, reject }));
    this.impatience = setTimeout(() => this.onSlow(), client.hedging.delayMs(call.weight ?? "object"));
    signal.addEventListener("abort", this.onAbort);
    if (signal.aborted) this.onAbort();
    else this.tryNext();
  }

  /** What lies beyond the apiserver may be slow or failing by itself, and must not be asked twice for that. */
  private get isPassedOn(): boolean {
    return this.call.kind === "opaque" || isPassedOn(this.call.path);
  }

  private untried(): Replica | undefined {
    return this.client.replicas().find((replica) => !this.tried.has(replica) && !this.shunned.has(replica));
  }

  private tryNext(): void {
    const replica = this.untried();
    if (replica) this.start(replica);
    else if (this.running.size === 0) this.finish(this.poorAnswer ?? { failures: this.failures });
  }

  private onSlow(): void {
    this.impatience.refresh();
    for (const { replica, startedAt } of this.running) {
      if (performance.now() - startedAt >= replica.slowAfterMs) replica.reportSlow(startedAt);
    }
    if (this.committed || this.isPassedOn) return;
    // One that failed earlier in this pass may have recovered, while we wait on a last resort.
    for (const replica of this.failures.keys()) {
      if (replica.state === "healthy" && this.failures.delete(replica)) this.tried.delete(replica);
    }
    const next = this.untried();
    const allOut = [...this.running].every(({ replica }) => isOut(replica.state));
    if (next && (allOut || this.client.hedging.spend())) this.start(next);
  }

  private start(replica: Replica): void {
    const attempt: Attempt = { replica, startedAt: performance.now(), abort: new AbortController() };
    this.tried.add(replica);
    this.failures.delete(replica);
    this.running.add(attempt);
    this.impatience.refresh();
    this.send(attempt).then(
      (answer) => (this.running.delete(attempt) ? this.onAnswer(attempt, answer) : answer.response.destroy()),
      (error: unknown) => this.running.delete(attempt) && this.onError(attempt, error),
    );
  }

  private async send(attempt: Attempt): Promise<ApiResponse> {
    const { replica, abort } = attempt;
    const { kind } = this.call;
    const response = await this.client.channel(replica).send(this.identity, {
      ...this.call,
      signal: abort.signal,
      onContinue: kind === "write" ? () => this.commit(attempt) : undefined,
      onSent: kind === "opaque" ? () => this.commit(attempt) : undefined,
    });
    attempt.begunAt ??= performance.now();
    const status = response.statusCode ?? 0;
    const staysOpen = status === 101 || (kind === "stream" && status < 300);
    // While the answer is still arriving, the replica is not slow.
    const body = staysOpen
      ? Buffer.alloc(0)
      : await readBytes(response, MAX_ANSWER_BYTES, () => this.running.has(attempt) && this.impatience.refresh());
    return { replica, status, response, body, delivered: this.committed === attempt };
  }

  private commit(attempt: Attempt): boolean {
    if (!this.running.has(attempt)) return false;
    attempt.begunAt = performance.now();
    this.committed = attempt;
    this.abandonAllBut(attempt);
    return true;
  }

  private onAnswer(attempt: Attempt, answer: ApiResponse): void {
    const { replica, status, delivered } = answer;
    replica.timesHeard++;
    // A replica that has only just started refuses what it will allow a second later, once its caches have filled.
    const tooEarly = status >= 400 && (isOut(replica.state) || replica.state === "unready");
    if (!delivered && !this.isPassedOn && (status >= 500 || tooEarly)) {
      this.poorAnswer ??= answer;
      replica.recheck();
      if (this.running.size > 0) return;
      const next = this.untried();
      if (next && !isOut(next.state) && this.client.hedging.spend()) return this.start(next);
    }
    this.client.hedging.noteAnswer(this.call.weight ?? "object", (attempt.begunAt ?? 0) - attempt.startedAt);
    this.abandonAllBut(attempt);
    this.finish(answer);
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
      this.client.noteOutrun(attempt.replica);
      attempt.replica.reportSlow(attempt.startedAt);
    }
  }

  private fail(cause: unknown): void {
    this.reject(
      this.committed ? new OutcomeUnknownError(describe(this.call), this.committed.replica.address, cause) : cause,
    );
    this.abandonAllBut(undefined);
    this.cleanUp();
  }

  private finish(result: ApiResponse | NoResponse): void {
    this.resolve(result);
    this.cleanUp();
  }

  private cleanUp(): void {
    clearTimeout(this.impatience);
    this.signal.removeEventListener("abort", this.onAbort);
  }
}
