/** Holds a TLS record, so an idle watch costs no more than this. */
const SMALL_BYTES = 17 * 1024;
/** Fewer, larger reads are what lets JavaScript keep up with C on a long list. */
const LARGE_BYTES = 512 * 1024;
/** At most 16 MB in large buffers. Further busy connections make do with small ones. */
const MAX_LARGE_BUFFERS = 32;
const MAX_SPARE_SMALL_BUFFERS = 256;

const spareSmall: Buffer[] = [];
const spareLarge: Buffer[] = [];
let largeBuffersMade = 0;

/** The memory that one socket reads into. Buffers are reused, so moving bytes makes no garbage. */
export class ReadBuffer {
  private readonly small = spareSmall.pop() ?? Buffer.allocUnsafeSlow(SMALL_BYTES);
  private large: Buffer | undefined;
  private lastReadBytes = 0;

  /** The buffer for the next read: a large one for as long as reads are large. */
  next(): Buffer {
    if (this.lastReadBytes >= SMALL_BYTES) this.large ??= takeLarge();
    return this.lastReadBytes >= SMALL_BYTES && this.large ? this.large : this.small;
  }

  /** `inUse` says that a write still points into the buffer. */
  noteRead(bytes: number, inUse: boolean): void {
    this.lastReadBytes = bytes;
    if (bytes < SMALL_BYTES && !inUse) this.releaseLarge();
  }

  /** Only once nothing can read into it or write from it any more. */
  release(): void {
    this.releaseLarge();
    if (spareSmall.length < MAX_SPARE_SMALL_BUFFERS) spareSmall.push(this.small);
  }

  private releaseLarge(): void {
    if (this.large) spareLarge.push(this.large);
    this.large = undefined;
  }
}

function takeLarge(): Buffer | undefined {
  if (spareLarge.length > 0 || largeBuffersMade >= MAX_LARGE_BUFFERS) return spareLarge.pop();
  largeBuffersMade++;
  return Buffer.allocUnsafeSlow(LARGE_BYTES);
}
