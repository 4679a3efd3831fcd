// A model of apiservers that share one etcd, in virtual time, with faults that real ones cannot be made to show at a chosen
// millisecond. It takes the place of the network alone: the picker and the failover client above it are the real ones.
import type { IncomingMessage } from "node:http";
import { PassThrough } from "node:stream";
import { seededRandom, VirtualClock } from "../../lab/sim/clock.js";
import type { ApiRequest } from "../../src/api/channel.js";
import { TransportError } from "../../src/api/transport-error.js";
import type { Prober, ProbeResult } from "../../src/apiservers/health/probe.js";
import { DEFAULT_RETURN_WINDOW_MS, Picker } from "../../src/apiservers/picker/picker.js";
import { MINUTE, SECOND, sleep } from "../../src/base/time/clock.js";
import { FailoverClient } from "../../src/failover/client.js";
import type { Identity } from "../../src/kubeconfig/credentials.js";
import { type EtcdChange, EtcdModel, type Reply, refusal } from "./etcd-model.js";

export const FAULTS = [
  "none",
  /** Its port is closed, and its open streams are reset. */
  "crashed",
  /** It does nothing until the fault ends, and then carries on with the requests that it has. */
  "frozen",
  "slow",
  /** Its watch cache gets no changes until the fault ends. */
  "stale cache",
  "answers 429",
  "answers 500",
  "acts, then answers 500",
  "resets",
  "acts, then resets",
] as const;
export type Fault = (typeof FAULTS)[number] | "answers 403" | "answers 404" | "answers 401" | "refuses watches";

const ONE_WAY_MS = 1;
const SLOW_ONE_WAY_MS = 200;
const PROBE_TIMEOUT_MS = 35 * SECOND;
const BOOKMARK_INTERVAL_MS = MINUTE;

export class ControlPlaneModel {
  readonly clock = new VirtualClock();
  readonly random;
  readonly etcd = new EtcdModel();
  readonly replicas;
  /** Every request that reached a replica, in order. */
  readonly requests: { at: number; replica: ApiserverModel; method: string; url: URL }[] = [];

  constructor(seed = 1, replicas = 3) {
    this.random = seededRandom(seed);
    this.replicas = Array.from({ length: replicas }, (_, index) => new ApiserverModel(this, `10.0.0.${index + 1}`));
  }

  /** A check of the history asks for one object, and does not count. */
  get lists() {
    return this.requests.filter(
      ({ url: { searchParams: query } }) =>
        isCachedList(query) || (Number(query.get("limit")) > 1 && !query.has("continue")),
    );
  }

  /** These are the lasting watches. A comparative watch asks for no bookmarks. */
  get watches() {
    return this.requests.filter(({ url }) => url.searchParams.has("allowWatchBookmarks"));
  }

  get openStreams() {
    return this.replicas.reduce((sum, { streams }) => sum + streams.size, 0);
  }

  setAll(fault: Fault) {
    for (const replica of this.replicas) replica.set(fault);
  }

  /** A program's client. While its `link` is down, its requests and their responses wait. */
  connect(Client = FailoverClient, link = new Gate()) {
    const { clock, random } = this;
    const at = (host: string) => this.replicas.find((replica) => replica.host === host)!;
    const picker = new Picker({
      ...{ clock, random, returnWindowMs: DEFAULT_RETURN_WINDOW_MS },
      proberFor: ({ host }) => at(host).prober(link),
    });
    picker.setMembers(
      this.replicas.map(({ host }) => ({ endpoint: { host, port: 6443 }, name: host, fallback: false, local: false })),
    );
    picker.start();
    const identity = {} as Identity;
    return new Client({
      ...{ picker, clock, random },
      credentials: { current: async () => identity, rejected() {} },
      transport: {
        channelFor: ({ endpoint }) => ({ send: (_, request) => at(endpoint.host).send(request, link), dropIdle() {} }),
      },
    });
  }
}

/** Holds work back while it is down. */
export class Gate {
  isUp = true;
  private readonly waiting: (() => void)[] = [];

  set(isUp: boolean) {
    this.isUp = isUp;
    if (isUp) for (const resume of this.waiting.splice(0)) resume();
  }

  async pass() {
    if (!this.isUp) await new Promise<void>((resume) => this.waiting.push(resume));
  }
}

interface WatchStream {
  readonly response: PassThrough;
  /** Like a real watch cache, the model sends no bookmark until its version has passed this one. */
  readonly from: number;
  /** The stream has been sent every change up to this revision. */
  sent: number;
  /** A firewall has lost the connection's state, so that nothing arrives and nothing says so. */
  isBlackholed: boolean;
}

export class ApiserverModel {
  fault: Fault = "none";
  readonly streams = new Set<WatchStream>();
  private cachedRevision = 0;
  private readonly running = new Gate();

  constructor(
    private readonly plane: ControlPlaneModel,
    readonly host: string,
  ) {
    plane.etcd.listeners.push(() => this.feedStreams());
    this.sendBookmarks();
  }

  set(fault: Fault) {
    this.fault = fault;
    this.running.set(fault !== "frozen");
    if (fault === "crashed") this.resetStreams();
    this.feedStreams();
  }

  /** Each stream breaks in the middle of an event. */
  resetStreams() {
    for (const { response } of this.streams) {
      response.write('{"type":"ADD');
      this.plane.clock.after(ONE_WAY_MS, () => response.destroy(new Error("read ECONNRESET")));
    }
    this.streams.clear();
  }

  blackholeStreams() {
    for (const stream of this.streams) stream.isBlackholed = true;
  }

  prober(link: Gate): Prober {
    const { clock } = this.plane;
    return {
      disconnect() {},
      ping: (answered) => void this.cross(link).then(() => this.fault !== "crashed" && answered()),
      ask: (_kind, listener) => {
        let isDone = false;
        const done = (kind: ProbeResult["kind"]) => {
          cancel();
          if (!isDone) listener.done({ kind, detail: kind, throughEtcd: true });
          isDone = true;
        };
        const cancel = clock.after(PROBE_TIMEOUT_MS, () => done("silent"));
        void link.pass().then(async () => {
          if (this.fault !== "crashed") listener.connected?.();
          await this.cross(link);
          done(this.fault === "crashed" ? "refused" : "served");
        });
      },
    };
  }

  /** Like `Channel.send`. A request whose body has left is acted on even if the client then aborts it. */
  send(request: ApiRequest, link: Gate): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
      const progress = { connected: this.fault !== "crashed", certificateRejected: false, reused: false };
      const fail = (error: unknown) => reject(new TransportError(error, progress));
      request.signal?.addEventListener("abort", () => fail(new Error("aborted")));
      this.serve(request, link).then((response) => {
        if (request.signal?.aborted) return void response.destroy();
        request.signal?.addEventListener("abort", () => response.destroy());
        resolve(response);
      }, fail);
    });
  }

  private async serve(request: ApiRequest, link: Gate): Promise<IncomingMessage> {
    const { method = "GET", path, body, onSent, onContinue } = request;
    const { clock, etcd, requests } = this.plane;
    const url = new URL(path, "https://any");
    await sleep(clock, ONE_WAY_MS, request.signal);
    this.failIf("crashed", "ECONNREFUSED");
    onSent?.();
    await this.cross(link);
    requests.push({ at: clock.now(), replica: this, method, url });
    this.failIf("resets", "ECONNRESET");
    const early = this.earlyRefusal(url);
    if (early) return respond(early);
    if (onContinue) {
      await this.cross(link);
      if (request.signal?.aborted || !onContinue()) throw new Error("the body was never sent");
      await this.cross(link);
    }
    this.failIf("crashed", "ECONNRESET");
    if (url.searchParams.has("watch")) return this.openStream(url.searchParams);
    const reply = isCachedList(url.searchParams)
      ? this.cachedList()
      : etcd.handle(method, url, body && JSON.parse(body.toString()));
    await this.cross(link);
    this.failIf("acts, then resets", "ECONNRESET");
    this.failIf("crashed", "ECONNRESET");
    // An apiserver that times out waiting for etcd advises a retry, though etcd may have committed.
    return this.fault === "acts, then answers 500" ? respond(refusal(500), true) : respond(reply);
  }

  /** One trip between the client and this replica. */
  private async cross(link: Gate) {
    await sleep(this.plane.clock, this.fault === "slow" ? SLOW_ONE_WAY_MS : ONE_WAY_MS);
    await link.pass();
    await this.running.pass();
  }

  private failIf(fault: Fault, code: string) {
    if (this.fault === fault) throw Object.assign(new Error(code), { code });
  }

  private earlyRefusal(url: URL): Reply | undefined {
    if (this.fault === "refuses watches" && url.searchParams.has("watch")) return refusal(403);
    const code = /^answers (\d+)/.exec(this.fault)?.[1];
    return code === undefined ? undefined : refusal(Number(code));
  }

  private cachedList(): Reply {
    const items = [...this.plane.etcd.objects(this.cachedRevision).values()];
    return { code: 200, body: { metadata: { resourceVersion: String(this.cachedRevision) }, items } };
  }

  private openStream(query: URLSearchParams): IncomingMessage {
    // Object mode keeps the pieces of an event apart.
    const response = Object.assign(new PassThrough({ objectMode: true }), { statusCode: 200, headers: {} });
    const from = Number(query.get("resourceVersion"));
    const stream = { response, from, sent: from, isBlackholed: false };
    const end = (last?: string) => this.streams.delete(stream) && !stream.isBlackholed && response.end(last);
    const cancel = this.plane.clock.after(Number(query.get("timeoutSeconds")) * SECOND, end);
    this.streams.add(stream);
    response.once("close", () => (cancel(), this.streams.delete(stream)));
    if (stream.sent < this.plane.etcd.compactedAt) end(`${JSON.stringify({ type: "ERROR", object: { code: 410 } })}\n`);
    this.feedStreams();
    return response as unknown as IncomingMessage;
  }

  private feedStreams() {
    const { etcd } = this.plane;
    if (this.fault !== "stale cache") this.cachedRevision = etcd.revision;
    for (const stream of this.streams) {
      for (const change of etcd.history.slice(stream.sent, this.cachedRevision)) {
        if (!etcd.isOurs(change) || this.write(stream, change)) stream.sent++;
      }
    }
  }

  private sendBookmarks() {
    const object = { metadata: { resourceVersion: String(this.cachedRevision) } };
    for (const stream of this.streams)
      if (this.cachedRevision > stream.from || this.fault === "stale cache")
        this.write(stream, { type: "BOOKMARK", object });
    this.plane.clock.after(BOOKMARK_INTERVAL_MS, () => this.sendBookmarks());
  }

  /** An event is written in two pieces, since TCP keeps no boundaries. */
  private write({ response, isBlackholed }: WatchStream, event: EtcdChange | { type: "BOOKMARK"; object: object }) {
    if (isBlackholed || this.fault === "frozen" || response.destroyed) return false;
    const line = Buffer.from(`${JSON.stringify(event)}\n`);
    const splitAt = Math.floor(this.plane.random() * line.length);
    for (const piece of [line.subarray(0, splitAt), line.subarray(splitAt)]) response.write(piece);
    return true;
  }
}

function isCachedList(query: URLSearchParams) {
  return query.get("resourceVersion") === "0" && !query.has("watch") && !query.has("limit");
}

function respond({ code, body }: Reply, advisesRetry = code === 429): IncomingMessage {
  const headers = { "content-type": "application/json", ...(advisesRetry && { "retry-after": "1" }) };
  const response = Object.assign(new PassThrough(), { statusCode: code, headers });
  return response.end(JSON.stringify(body)) as unknown as IncomingMessage;
}
