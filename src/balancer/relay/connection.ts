import type { Socket } from "node:net";
import { performance } from "node:perf_hooks";
import type { Replica } from "../../apiservers/health/replica.js";
import { codeOf } from "../../base/errors.js";
import type { Cancel } from "../../base/time/clock.js";
import { isMereAcknowledgement } from "../http2-sizes.js";
import { dial } from "./dial.js";
import { Handshake } from "./handshake.js";
import type { KeptAlive } from "./keepalive.js";
import type { Movable } from "./rebalancer.js";
import { Silence } from "./silence.js";
import { Splice, withOnread } from "./splice.js";

/** A ClientHello fits in one TLS record. More than this before any answer is not kept for a replay. */
const MAX_OPENING_BYTES = 17 * 1024;
/** A request whose headers have been answered may still be getting its body. */
const QUIET_AFTER_REQUEST_MS = 1000;
/** A busy watch never pauses for long, and loses nothing by being closed between events. */
const ANSWER_SHARE_OF_QUIET = 1 / 5;
/** An apiserver never reads on after it has closed, so a client that is silent for this long after that has leaked its socket. */
const ABANDONED_AFTER_MS = 10_000;
const NO_BYTES = Buffer.alloc(0);

export interface ConnectionOwner {
  /** The best replica comes first. */
  replicas(): readonly Replica[];
  readonly bytes: { toReplicas: number; toClients: number };
  failed(why: "unreachable" | "local"): void;
  timedOut(): void;
  /** The server has closed the connection, and all that it sent has been passed on. */
  serverClosed(connection: Connection): void;
  closed(connection: Connection): void;
}

/** One client's connection, passed through to a replica byte for byte. */
export class Connection implements Movable, KeptAlive {
  readonly openedAt = performance.now();
  replica: Replica | undefined;
  readonly client: Socket;
  upstream: Socket | undefined;
  wasHeard = false;
  mayBeUnacknowledged = false;
  readonly silence = new Silence();

  /** The handshake is dropped once it is over, so that it costs the hot path nothing. */
  private handshake: Handshake | undefined = new Handshake();
  private readonly requests = new Splice((chunk) => this.noteRequest(chunk));
  private readonly answers = new Splice((chunk) => this.noteAnswer(chunk));
  /** `release` cancels the dial in progress, or the hold on the replica. */
  private release: Cancel | undefined;
  private readonly tried: Replica[] = [];
  /** The opening holds all that the client has sent until a replica answers, so that it can be replayed to another replica. */
  private opening: Buffer | undefined = NO_BYTES;
  private waitingSince: number | undefined;
  private waitTimer: NodeJS.Timeout | undefined;
  private abandonedTimer: NodeJS.Timeout | undefined;
  private requestAt = this.openedAt;
  private answerAt = this.openedAt;
  private finished = false;

  /** `accepted` must be paused. */
  constructor(
    accepted: Socket,
    private readonly owner: ConnectionOwner,
  ) {
    this.client = this.requests.from = this.answers.to = withOnread(accepted, this.requests.onread);
    this.client.on("end", () => {
      this.endHandshake("client");
      this.mayBeUnacknowledged = true;
      this.upstream?.end();
    });
    this.client.on("error", () => {
      this.endHandshake("client");
      this.reset();
    });
    this.client.on("close", () => this.finishIfClosed());
    this.connect();
  }

  /** The client has asked nothing for `forMs`, and seems to have had its answers. */
  isQuiet(now: number, forMs: number = QUIET_AFTER_REQUEST_MS): boolean {
    return (
      this.waitingSince === undefined &&
      now - this.requestAt >= forMs &&
      now - this.answerAt >= forMs * ANSWER_SHARE_OF_QUIET &&
      !this.answers.isBlocked
    );
  }

  /** Ends the connection in the orderly way, as a server that closes an idle connection does. */
  close(): void {
    this.upstream?.destroy();
    this.client.destroy();
  }

  /** The replica has failed. A client that has had no answer yet is moved to another unawares, and any other is reset. */
  leaveReplica(): void {
    if (!this.opening || this.client.readableEnded || this.client.destroyed) return this.reset();
    if (this.upstream) abort(this.upstream);
    this.release?.();
    this.use(undefined, undefined);
    this.client.pause();
    this.connect();
  }

  /** The server side is gone. */
  timeOut(): void {
    this.owner.timedOut();
    this.replica?.recheck();
    this.leaveReplica();
  }

  reset(): void {
    if (this.upstream) abort(this.upstream);
    abort(this.client);
  }

  private connect(): void {
    const untried = this.owner.replicas().filter((replica) => !this.tried.includes(replica));
    this.release = dial(untried, this.answers.onread, (result) => {
      if ("socket" in result) return this.attach(result.socket, result.replica);
      this.owner.failed(result.failure);
      this.reset();
    });
  }

  private use(upstream: Socket | undefined, replica: Replica | undefined): void {
    this.upstream = this.requests.to = this.answers.from = upstream;
    this.replica = replica;
    this.release = replica?.hold();
    this.waitingSince = undefined;
    this.silence.end();
  }

  private attach(upstream: Socket, replica: Replica): void {
    this.use(upstream, replica);
    this.tried.push(replica);
    const broke = (error?: Error): void => {
      if (this.upstream !== upstream) return;
      if (codeOf(error) === "ETIMEDOUT") return this.timeOut();
      if (!this.opening) this.endHandshake("server");
      replica.recheck();
      this.leaveReplica();
    };
    upstream.on("end", () => (this.opening?.length && !this.client.readableEnded ? broke() : this.passOnClose()));
    upstream.on("error", broke);
    upstream.on("close", () => this.finishIfClosed());

    if (this.opening?.length) {
      upstream.write(this.opening);
      this.mayBeUnacknowledged = true;
      this.expectAnswer();
    }
    if (this.client.readableEnded) upstream.end();
    this.client.resume();
  }

  private endHandshake(side: "client" | "server"): void {
    if (this.handshake?.failsIfEndedBy(side)) this.replica?.reportFailedHandshake();
    this.handshake = undefined;
  }

  private passOnClose(): void {
    this.endHandshake("server");
    this.client.end(() => {
      if (this.finished) return;
      this.owner.serverClosed(this);
      this.abandonedTimer = setTimeout(() => this.close(), ABANDONED_AFTER_MS);
    });
  }

  private noteRequest(chunk: Buffer): void {
    this.abandonedTimer?.refresh();
    this.owner.bytes.toReplicas += chunk.length;
    this.mayBeUnacknowledged = true;
    this.handshake?.clientSent(chunk);
    if (this.opening) {
      const fits = this.opening.length + chunk.length <= MAX_OPENING_BYTES;
      this.opening = fits ? Buffer.concat([this.opening, chunk]) : undefined;
    }
    if (!isMereAcknowledgement(chunk.length)) this.expectAnswer();
  }

  private noteAnswer(chunk: Buffer): void {
    this.owner.bytes.toClients += chunk.length;
    if (this.replica) this.replica.timesHeard++;
    this.wasHeard = true;
    if (this.handshake) {
      this.handshake.serverSent(chunk.length);
      if (this.handshake.isOver) this.handshake = undefined;
    }
    this.opening = undefined;
    // An apiserver that has lost etcd still acknowledges a request's body.
    if (!isMereAcknowledgement(chunk.length)) this.waitingSince = undefined;
    this.answerAt = performance.now();
  }

  private expectAnswer(): void {
    this.replica?.noteRequest();
    this.requestAt = performance.now();
    this.waitingSince ??= this.requestAt;
    if (!this.waitTimer) this.checkWait();
  }

  /** One timer serves a whole stretch of activity, since one for each request would cost more than relaying it. */
  private checkWait(): void {
    this.waitTimer = undefined;
    if (this.waitingSince === undefined || !this.replica) return;
    const remainingMs = this.waitingSince + this.replica.slowAfterMs - performance.now();
    if (remainingMs > 0) this.waitTimer = setTimeout(() => this.checkWait(), remainingMs);
    // While the client is slow to take what it has been sent, we are not reading, and would miss an answer.
    else if (!this.answers.isBlocked) this.replica.reportSlow(this.waitingSince);
  }

  private finishIfClosed(): void {
    if (this.finished || !this.client.closed || (this.upstream && !this.upstream.closed)) return;
    this.finished = true;
    clearTimeout(this.waitTimer);
    clearTimeout(this.abandonedTimer);
    this.release?.();
    this.requests.release();
    this.answers.release();
    this.owner.closed(this);
  }
}

function abort(socket: Socket): void {
  // libuv cannot reset a socket that it has begun to shut down, and would leak it.
  if (socket.destroyed || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}
