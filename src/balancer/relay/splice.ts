import { writeSync } from "node:fs";
import { type OnReadOpts, Socket, type SocketConstructorOpts } from "node:net";

/** The small buffer holds a TLS record. */
const SMALL_BYTES = 17 * 1024;
/** Fewer, larger reads are what lets JavaScript keep up with C on a long list. */
const LARGE_BYTES = 512 * 1024;
/** Large buffers take at most 16 MB in all. Further busy connections make do with the small one. */
const MAX_LARGE_BUFFERS = 32;

/** A chunk is passed on or copied before the next read of any socket, so all share this, and an idle watch has no buffer. */
const small = Buffer.allocUnsafeSlow(SMALL_BYTES);
const spareLarge: Buffer[] = [];
let largeBuffersMade = 0;

/** A splice copies one direction of a connection. It reads into buffers that are reused, so moving bytes makes no garbage. */
export class Splice {
  /** `from` must have been made with this splice's `onread`. */
  from: Socket | undefined;
  to: Socket | undefined;
  readonly onread: OnReadOpts;
  private large: Buffer | undefined;
  private next: Buffer = small;

  /** `observe` sees each chunk before it is passed on, and must copy what it keeps. */
  constructor(private readonly observe: (chunk: Buffer) => void) {
    this.onread = { buffer: () => this.next, callback: (size) => this.pass(this.next.subarray(0, size)) };
  }

  /** The receiver is slow, so nothing is being read. */
  get isBlocked(): boolean {
    return this.to !== undefined && this.to.writableLength > 0;
  }

  /** Call it only once both sockets are closed. */
  release(): void {
    this.releaseLarge();
  }

  /** Returns whether to go on reading: not until the kernel has taken this chunk, since the next would overwrite it. */
  private pass(chunk: Buffer): boolean {
    const { to } = this;
    this.observe(chunk);
    const written = to ? writeNow(to, chunk) : chunk.length;
    const blocked = written < chunk.length;
    if (blocked) {
      const rest = this.next === small ? Buffer.from(chunk.subarray(written)) : chunk.subarray(written);
      to?.write(rest, (error) => error || this.to !== to || this.from?.resume());
    }

    if (chunk.length >= SMALL_BYTES) this.large ??= takeLarge();
    else if (!blocked) this.releaseLarge();
    this.next = (chunk.length >= SMALL_BYTES && this.large) || small;
    return !blocked;
  }

  private releaseLarge(): void {
    if (this.large) spareLarge.push(this.large);
    this.large = undefined;
  }
}

export function dropSpareBuffers(): void {
  largeBuffersMade -= spareLarge.splice(0).length;
}

function takeLarge(): Buffer | undefined {
  if (spareLarge.length > 0 || largeBuffersMade >= MAX_LARGE_BUFFERS) return spareLarge.pop();
  largeBuffersMade++;
  return Buffer.allocUnsafeSlow(LARGE_BYTES);
}

/** `_handle` is the one private field of Node.js's that is used here, and is null once the socket is destroyed. */
type WithHandle = Socket & { _handle: { readonly fd: number } | null };

/** Writes what the kernel takes at once, past the stream's bookkeeping, which costs more than a small write does. */
function writeNow(socket: Socket, chunk: Buffer): number {
  const handle = (socket as WithHandle)._handle;
  if (!handle || socket.writableLength > 0) return 0;
  try {
    return writeSync(handle.fd, chunk);
  } catch {
    // The buffer is full or the peer is gone. The stream's own write waits for the one, and reports the other.
    return 0;
  }
}

/**
 * Gives an accepted, paused socket an `onread`, which Node.js offers only when a socket is constructed. Without it every
 * read allocates 64 kB. The handle moves to a new socket, the way that Node.js's own server makes one.
 */
export function withOnread(accepted: Socket, onread: OnReadOpts): Socket {
  const donor = accepted as WithHandle;
  const options = { handle: donor._handle, allowHalfOpen: true, pauseOnCreate: true, onread };
  donor._handle = null;
  donor.destroy();
  return new Socket(options as SocketConstructorOpts);
}
