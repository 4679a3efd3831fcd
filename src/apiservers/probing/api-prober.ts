import { connect } from "node:net";
import type { ApiRequest, Channel, TextResponse } from "../../api/channel.js";
import { describeUnready, failingChecks } from "../../api/readyz.js";
import { describeRefusal } from "../../api/served-certificate.js";
import { TransportError } from "../../api/transport-error.js";
import { codeOf, messageOf } from "../../base/errors.js";
import { TimeoutError } from "../../base/signals.js";
import { type Clock, MINUTE, SECOND } from "../../base/time/clock.js";
import type { Identity } from "../../kubeconfig/credentials.js";
import { type Lookup, MissingObjectError, REPLICA_LOOKUPS } from "../discovery/lookups.js";
import type { ProbeKind, ProbeListener, Prober, ProbeResult } from "../health/probe.js";

/** The kernel retries a SYN ever more rarely, so past this a new attempt finds a host that is back sooner. */
const CONNECT_TIMEOUT_MS = 8 * SECOND;
/** An ejection does not wait for this. It outlasts the longest gap between comparative probes, so a replica that recovers has a read to answer. */
const ANSWER_TIMEOUT_MS = 35 * SECOND;
/** An apiserver waits this long for etcd before its /readyz says so. Until then it repeats the last result. */
const ETCD_CHECK_TIMEOUT_MS = 2 * SECOND;
/** The endpoints of a thousand replicas would fit. */
const MAX_ANSWER_BYTES = 1024 * 1024;
/** A refusal by authentication or RBAC is believed for this long, so that it does not cost a request on every probe. */
const REFUSAL_MEMORY_MS = MINUTE;
/** An apiserver forbids /readyz until it has loaded RBAC. One process that does so for this long has had the permission withdrawn. */
const STARTING_LIMIT_MS = 2 * MINUTE;
/** Credentials that may never read /readyz must hear of a real refusal soon, and an apiserver usually loads RBAC within a second. */
const HIDDEN_START_MS = 5 * SECOND;
/** An apiserver goes on accepting a token for 10 s after it has checked it, so two may disagree for that long about one that expires. */
const TOKEN_CONFIRM_MS = 12 * SECOND;
/** Two apiservers' clocks may disagree by about this about a certificate that expires. */
const CERTIFICATE_CONFIRM_MS = 0.8 * SECOND;
/** kubeadm's etcd listens here, on its host's address as well as on loopback. */
const ETCD_PORT = 2379;
/** Two seconds allow for one lost SYN. */
const ETCD_CONNECT_TIMEOUT_MS = 2 * SECOND;

/** The verbose answer fills a packet of 1,500 bytes, so a path that loses such packets is found at no cost in requests. */
const READYZ_PATH = "/readyz?verbose";
/** Every authenticated user may read this discovery document. Its 10 kB fill even a jumbo frame. */
const LARGE_READS = [{ path: "/api/v1" }];

type ProgressHooks = Pick<ApiRequest, "onConnect" | "onSent">;

export interface IdentitySource {
  readonly identity: Identity | undefined;
  rejected(identity: Identity): void;
}

/** What a pool's probers share. */
export interface ProberContext {
  readonly credentials: IdentitySource;
  readonly clock: Clock;
  /** Only a balancer needs to know about etcd's port. Any other client moves its own watches off a replica that stops. */
  readonly looksAtEtcd: boolean;
  requests: number;
  /** RBAC gives the same answer on every replica that has loaded it. */
  readyzAllowedAt: number;
  /** Resolves to the name of another replica that accepts `identity` now. */
  findAccepting(identity: Identity, rejecting: ApiProber): Promise<string | undefined>;
  rejectedByAll(identity: Identity): void;
}

class UnauthorizedError extends Error {
  readonly confirmAfterMs: number;

  constructor({ token }: Identity, witness: string) {
    const flags = token ? "service account keys and other authentication flags" : "--client-ca-file";
    super(`it answers 401 to credentials that ${witness} accepts; compare its ${flags} with that replica's`);
    this.confirmAfterMs = token ? TOKEN_CONFIRM_MS : CERTIFICATE_CONFIRM_MS;
  }
}

/** Probes a real apiserver, with whatever permissions the credentials turn out to have. */
export class ApiProber implements Prober {
  connectionsLost = 0;
  /** For each identity, when it may be tried again: as a whole under "", or on one path. */
  private refusals = new WeakMap<Identity, Map<string, number>>();
  private readonly allowed = new Set<string>();
  /** The present process has answered /readyz with 403 since this time. */
  private forbiddenSince: number | undefined;
  /** The present process first refused /readyz at this time, and has not passed it since. */
  private hiddenSince: number | undefined;
  /** A connection or /readyz has failed since /readyz last passed or was refused, so the replica may have restarted. */
  private isInterrupted = false;

  constructor(
    readonly channel: Channel,
    private readonly context: ProberContext,
  ) {}

  /** Whether this replica has lately answered the credentials with 401. */
  get rejectsCredentials(): boolean {
    return this.context.credentials.identity !== undefined && this.isRefused(this.context.credentials.identity, "");
  }

  get isReadinessUnknown(): boolean {
    return this.isInterrupted || this.context.clock.now() - (this.hiddenSince ?? -Infinity) < HIDDEN_START_MS;
  }

  /** A quick restart may show as no more than one broken connection, and leave the replica's state as it was. */
  noteInterruption(): void {
    this.connectionsLost++;
    this.isInterrupted = true;
    this.hiddenSince = undefined;
  }

  ask(kind: ProbeKind, listener: ProbeListener): void {
    let isNewConnection = false;
    const hooks: ProgressHooks = {
      onConnect: () => {
        isNewConnection = true;
        listener.connected?.();
      },
      onSent: () => isNewConnection && listener.secured?.(),
    };
    const asking =
      kind === "read" ? this.read(hooks) : kind === "large read" ? this.largeRead(hooks) : this.readiness(hooks);
    void asking.catch(resultOfError).then((result) => listener.done(result));
  }

  ping(answered: () => void): void {
    // A forward proxy would answer in the replica's place, so nothing is held against the replica.
    if (this.context.credentials.identity?.proxy) answered();
    else this.channel.ping(ANSWER_TIMEOUT_MS, answered);
  }

  tryEtcdPort(done: (answer: "open" | "refused" | "unknown") => void): void {
    if (!this.context.looksAtEtcd) return;
    const socket = connect({ host: this.channel.endpoint.host, port: ETCD_PORT, timeout: ETCD_CONNECT_TIMEOUT_MS });
    const finish = (answer: "open" | "refused" | "unknown"): void => {
      socket.destroy();
      done(answer);
    };
    socket.on("connect", () => finish("open")).on("timeout", () => finish("unknown"));
    socket.on("error", (error) => finish(codeOf(error) === "ECONNREFUSED" ? "refused" : "unknown")).unref();
  }

  async accepts(identity: Identity): Promise<boolean> {
    const { status } = await this.exchange(identity, { path: READYZ_PATH });
    return status === 200 || status === 403;
  }

  forgetRefusals(): void {
    this.refusals = new WeakMap();
  }

  disconnect(): void {
    this.connectionsLost++;
    this.channel.disconnect();
  }

  /** Resolves to undefined if the credentials allow none of the lookups. */
  async lookUp<T>(lookups: readonly Lookup<T>[]): Promise<T | undefined> {
    const found = await this.firstAllowed(lookups);
    if (!found) return undefined;
    if (found.answer.status === 404) throw new MissingObjectError();
    if (found.answer.status !== 200) throw new Error(`${found.lookup.path} answered with HTTP ${found.answer.status}`);
    return found.lookup.parse(JSON.parse(found.answer.body));
  }

  private async largeRead(hooks: ProgressHooks): Promise<ProbeResult> {
    this.channel.dropIdle();
    const { status } = (await this.firstAllowed(LARGE_READS, hooks))?.answer ?? {};
    return status === 200 ? { kind: "served", detail: "it serves large answers" } : this.readiness(hooks);
  }

  private async read(hooks: ProgressHooks): Promise<ProbeResult> {
    const { status } = (await this.firstAllowed(REPLICA_LOOKUPS, hooks))?.answer ?? {};
    if (status === 200 || status === 404) return { kind: "served", detail: "it serves reads", throughEtcd: true };

    // /readyz is exempt from load shedding. It tells a busy replica from one whose queues are full of reads that etcd never answers.
    const readiness = await this.readiness(hooks);
    if (status === undefined || readiness.kind === "shutting down" || readiness.kind === "failed") return readiness;
    return status === 429 ? BUSY : { kind: "failed", detail: `a read was answered with HTTP ${status}` };
  }

  private async readiness(hooks: ProgressHooks): Promise<ProbeResult> {
    const { status, body } = await this.get({ path: READYZ_PATH, ...hooks });
    this.noteReadyz(status);
    if (status === 200) return { kind: "served", detail: "/readyz is ok" };
    if (status === 403 && this.mayBeStarting) return STARTING;
    if (status === 429) return BUSY;
    if (status === 401 || status === 403)
      return { kind: "served", detail: `it answers, though these credentials may not read /readyz (${status})` };

    const failing = failingChecks(body);
    const detail = describeUnready(status, failing);
    if (failing.length === 0) return { kind: "failed", detail, failsEverything: status >= 500 };
    // An apiserver that is shutting down can finish nothing without etcd.
    const others = failing.filter((check) => !check.startsWith("etcd"));
    if (others.length < failing.length)
      return { kind: "failed", detail, failingForMs: ETCD_CHECK_TIMEOUT_MS, failsOtherChecks: others.length > 0 };
    return failing.includes("shutdown")
      ? { kind: "shutting down", detail: "it is shutting down" }
      : { kind: "unready", detail };
  }

  private get mayBeStarting(): boolean {
    const { clock, readyzAllowedAt } = this.context;
    const since = Math.max(readyzAllowedAt, this.forbiddenSince ?? Infinity);
    return readyzAllowedAt > -Infinity && clock.now() - since < STARTING_LIMIT_MS;
  }

  private noteReadyz(status: number): void {
    const now = this.context.clock.now();
    if (status === 403) this.forbiddenSince ??= now;
    // Expired credentials are the usual cause of a 401, and must be reported at once.
    if (status === 403 || (status === 401 && this.isInterrupted)) this.hiddenSince ??= now;
    if (status !== 429) this.isInterrupted = ![200, 401, 403].includes(status);
    if (status !== 200) return;
    this.context.readyzAllowedAt = now;
    this.hiddenSince = undefined;
    // What a replica refused before it had loaded RBAC says nothing about our permissions.
    if (this.forbiddenSince !== undefined) this.forgetRefusals();
    this.forbiddenSince = undefined;
  }

  private async firstAllowed<T extends { readonly path: string }>(
    lookups: readonly T[],
    hooks?: ProgressHooks,
  ): Promise<{ lookup: T; answer: TextResponse } | undefined> {
    const { identity } = this.context.credentials;
    if (!identity?.anonymous) return undefined;
    // The path that worked last goes first, so that those which are forbidden cost nothing at rest.
    for (const lookup of lookups.toSorted(
      (a, b) => Number(this.allowed.has(b.path)) - Number(this.allowed.has(a.path)),
    )) {
      if (this.isRefused(identity, "") || this.isRefused(identity, lookup.path)) continue;
      const answer = await this.send(identity, { path: lookup.path, ...hooks });
      if (answer.status === 200) this.allowed.add(lookup.path);
      if (answer.status === 403) this.noteRefusal(identity, lookup.path);
      else if (answer.status !== 401) return { lookup, answer };
    }
    return undefined;
  }

  /** Expired credentials get a 401 even where anyone may look, so they are left out once rejected. */
  private async get(request: ApiRequest): Promise<TextResponse> {
    const { identity } = this.context.credentials;
    if (!identity?.anonymous) return this.send(identity, request);
    const answer = this.isRefused(identity, "") ? undefined : await this.send(identity, request);
    return answer && answer.status !== 401 ? answer : this.send(identity.anonymous, request);
  }

  /** Rejects if this replica alone answers `identity` with 401. */
  private async send(identity: Identity | undefined, request: ApiRequest): Promise<TextResponse> {
    const answer = await this.exchange(identity, request);
    if (answer.status !== 401 || !identity?.anonymous) return answer;
    const witness = await this.context.findAccepting(identity, this);
    if (witness !== undefined) throw new UnauthorizedError(identity, witness);
    this.noteRefusal(identity, "");
    this.context.rejectedByAll(identity);
    return answer;
  }

  private async exchange(identity: Identity | undefined, request: ApiRequest): Promise<TextResponse> {
    this.context.requests++;
    try {
      const limits = { timeoutMs: ANSWER_TIMEOUT_MS, maxBytes: MAX_ANSWER_BYTES };
      return await this.channel.exchange(identity, { ...request, connectTimeoutMs: CONNECT_TIMEOUT_MS }, limits);
    } catch (error) {
      const hasStopped = error instanceof TransportError && !error.progress.connected;
      if (hasStopped) this.forbiddenSince &&= this.context.clock.now();
      this.noteInterruption();
      // The server may have closed a warm connection just as we used it. A new one gives the real answer.
      if (error instanceof TransportError && error.closedWhileIdle) return await this.exchange(identity, request);
      throw error;
    }
  }

  private isRefused(identity: Identity, what: string): boolean {
    return this.context.clock.now() < (this.refusals.get(identity)?.get(what) ?? 0);
  }

  private noteRefusal(identity: Identity, what: string): void {
    this.allowed.delete(what);
    const until = this.context.clock.now() + REFUSAL_MEMORY_MS;
    this.refusals.set(identity, (this.refusals.get(identity) ?? new Map<string, number>()).set(what, until));
  }
}

const STARTING: ProbeResult = {
  kind: "unready",
  detail: "it forbids /readyz (403), which was allowed a moment ago, as an apiserver does while it starts",
};
const BUSY: ProbeResult = { kind: "busy", detail: "it is shedding load (429)" };

function resultOfError(error: unknown): ProbeResult {
  const detail = messageOf(error);
  if (error instanceof TimeoutError) return { kind: "silent", detail };
  if (error instanceof UnauthorizedError) return { kind: "unauthorized", detail, confirmAfterMs: error.confirmAfterMs };
  switch (error instanceof TransportError ? error.failure : "broken") {
    case "refused":
      return { kind: "refused", detail: "it refuses connections" };
    case "untrusted":
      return { kind: "untrusted", detail: describeRefusal(detail) };
    case "local":
      return { kind: "inconclusive", detail };
    default:
      return { kind: "failed", detail };
  }
}
