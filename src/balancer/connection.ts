import type { Socket } from "node:net";
import type { Cancel } from "../base/clock.js";
import type { Replica } from "../uplink/replica.js";
import { offersHttp2 } from "./client-hello.js";
import { dial } from "./dial.js";
import { ReadBuffer } from "./read-buffer.js";
import type { Movable } from "./rebalancer.js";

/** A ClientHello fits in one TLS record. More than this before any answer is not kept for a replay. */
const MAX_OPENING_BYTES = 17 * 1024;
/** A request whose headers have been answered may still be getting its body. */
const QUIET_AFTER_REQUEST_MS = 1000;
/** A busy watch never pauses for long, and loses nothing by being closed between events. */
const QUIET_AFTER_ANSWER_MS = 200;

export interface Switchboard {
  /** Best first. */
  replicas(): readonly Replica[];
  readonly bytes: { toReplicas: number; toClients: number };
  failed(why: "unreachable" | "local"): void;
  closed(connection: Connection): void;
}

/** One client's connection, passed through to a replica byte for byte. */
export class Connection implements Movable {
  readonly openedAt = performance.now();
  replica: Replica | undefined;
  offersHttp2 = false;

  private upstream: Socket | undefined;
  /** Undoes the dial in progress, or the hold on the replica. */
  private letGo: Cancel | undefined;
  private readonly buffer = new ReadBuffer();
  private readonly tried: Replica[] = [];
  /** All that the client has sent, until a replica answers. Up to then, it can be sent to another instead. */
  private opening: Buffer | undefined = Buffer.alloc(0);
  private waitingSince: number | undefined;
  private waitTimer: NodeJS.Timeout | undefined;
  private requestAt = this.openedAt;
  private answerAt = this.openedAt;
  private finished = false;

  /** `client` must be paused. */
  constructor(
    private readonly client: Socket,
    private readonly board: Switchboard,
  ) {
    client.on("data", (chunk: Buffer) => this.fromClient(chunk));
    client.on("end", () => this.upstream?.end());
    client.on("error", () => this.reset());
    client.on("close", () => this.finishIfClosed());
    this.connect();
  }

  isQuiet(now: number): boolean {
    return (
      this.waitingSince === undefined &&
      now - this.requestAt >= QUIET_AFTER_REQUEST_MS &&
      now - this.answerAt >= QUIET_AFTER_ANSWER_MS &&
      this.client.writableLength === 0
    );
  }

  /** Ends it in the orderly way, as a server that closes an idle connection does. */
  close(): void {
    this.upstream?.destroy();
    this.client.destroy();
  }

  /** Its replica is gone. A client that has had no answer yet never finds out. */
  cut(): void {
    if (!this.opening || this.client.readableEnded || this.client.destroyed) return this.reset();
    const { upstream } = this;
    this.upstream = this.replica = undefined;
    if (upstream) abort(upstream);
    this.letGo?.();
    this.client.pause();
    this.connect();
  }

  reset(): void {
    if (this.upstream) abort(this.upstream);
    abort(this.client);
  }

  private connect(): void {
    const untried = this.board.replicas().filter((replica) => !this.tried.includes(replica));
    const onread = {
      buffer: () => this.buffer.next(),
      callback: (size: number, into: Uint8Array) => this.fromReplica(into.subarray(0, size)),
    };
    this.letGo = dial(untried, onread, (result) => {
      if ("socket" in result) return this.attach(result.socket, result.replica);
      this.board.failed(result.failure);
      this.reset();
    });
  }

  private attach(upstream: Socket, replica: Replica): void {
    this.upstream = upstream;
    this.replica = replica;
    this.tried.push(replica);
    this.letGo = replica.hold();
    const whileCurrent = (action: () => void) => (): void => void (this.upstream === upstream && action());
    const broke = (): void => {
      replica.recheck();
      this.cut();
    };
    upstream.on(
      "drain",
      whileCurrent(() => this.client.resume()),
    );
    upstream.on(
      "end",
      whileCurrent(() => (this.opening?.length && !this.client.readableEnded ? broke() : this.client.end())),
    );
    upstream.on("error", whileCurrent(broke));
    upstream.on(
      "close",
      whileCurrent(() => this.finishIfClosed()),
    );

    this.waitingSince = undefined;
    if (this.opening?.length) {
      upstream.write(this.opening);
      this.expectAnswer();
    }
    if (this.client.readableEnded) upstream.end();
    this.client.resume();
  }

  private fromClient(chunk: Buffer): void {
    this.board.bytes.toReplicas += chunk.length;
    if (this.opening)
      this.opening =
        this.opening.length + chunk.length > MAX_OPENING_BYTES ? undefined : Buffer.concat([this.opening, chunk]);
    if (!isMereAcknowledgement(chunk)) this.expectAnswer();
    if (!this.upstream?.write(chunk)) this.client.pause();
  }

  /** Returns whether to go on reading. `chunk` is our own buffer, so the next read must wait until it has been written. */
  private fromReplica(chunk: Uint8Array): boolean {
    this.board.bytes.toClients += chunk.length;
    if (this.replica) this.replica.heard++;
    if (this.opening) this.offersHttp2 = offersHttp2(this.opening);
    this.opening = this.waitingSince = undefined;
    this.answerAt = performance.now();

    this.client.write(chunk);
    const pending = this.client.writableLength > 0;
    this.buffer.noteRead(chunk.length, pending);
    // An empty write completes after those before it. Passing a callback every time would slow the usual case.
    if (pending) this.client.write(NOTHING, (error) => error || this.upstream?.resume());
    return !pending;
  }

  private expectAnswer(): void {
    this.requestAt = performance.now();
    this.waitingSince ??= this.requestAt;
    if (!this.waitTimer) this.checkWait();
  }

  /** One timer for each stretch of activity, rather than for each request. */
  private checkWait(): void {
    this.waitTimer = undefined;
    if (this.waitingSince === undefined || !this.replica) return;
    const remainingMs = this.waitingSince + this.replica.doubtMs - performance.now();
    if (remainingMs > 0) this.waitTimer = setTimeout(() => this.checkWait(), remainingMs);
    // While the client is slow to take what it has been sent, we are not reading, and would miss an answer.
    else if (this.client.writableLength === 0) this.replica.doubt(this.waitingSince);
  }

  private finishIfClosed(): void {
    if (this.finished || !this.client.closed || (this.upstream && !this.upstream.closed)) return;
    this.finished = true;
    clearTimeout(this.waitTimer);
    this.letGo?.();
    this.buffer.release();
    this.board.closed(this);
  }
}

const NOTHING = Buffer.alloc(0);

/**
 * HTTP/2 frames that get no answer, told by their size under TLS 1.3: a settings acknowledgement is 31 bytes, a window
 * update or a stream reset 35, and two updates together 48. The smallest request is 38.
 */
function isMereAcknowledgement({ length }: Buffer): boolean {
  return length <= 35 || length === 48;
}

function abort(socket: Socket): void {
  // libuv cannot reset a socket that it has begun to shut down, and would leak it.
  if (socket.destroyed || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}
