// How an apiserver wraps protobuf: an object has a prefix and an envelope, and a watch has a length before each event.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import { PbfReader } from "pbf";
import type { Status } from "../errors.js";
import { bytes, integer, type Message, nested, one, readUntil, repeated, text } from "./fields.js";

const JSON_TYPE = "application/json";
const PROTOBUF_TYPE = "application/vnd.kubernetes.protobuf";
const PREFIX = Buffer.from("k8s\0");
const ENVELOPE_CONTENT = 2;
const LIST = { METADATA: 1, ITEMS: 2 };
const FRAME_HEADER_BYTES = 4;
/** A field's tag takes one byte here, and its length at most this many more. */
const MAX_LENGTH_BYTES = 10;

const LIST_METADATA = nested<ListMetadata>({ 2: one("resourceVersion", text), 3: one("continue", text) });
const ENVELOPE: Message = { [ENVELOPE_CONTENT]: one("content", bytes) };
const EVENT: Message = { 1: one("type", text), 2: one("object", nested({ 1: one("raw", bytes) })) };
const CAUSE: Message = { 1: one("reason", text), 2: one("message", text), 3: one("field", text) };
const STATUS: Message = {
  3: one("message", text),
  4: one("reason", text),
  5: one("details", nested({ 4: repeated("causes", nested(CAUSE)) })),
  6: one("code", integer),
};

export interface ListMetadata {
  readonly resourceVersion?: string;
  readonly continue?: string;
}

/** Adds protobuf to what these headers accept, as the first choice. */
export function preferringProtobuf(headers: OutgoingHttpHeaders | undefined): OutgoingHttpHeaders {
  const json = String(headers?.accept ?? JSON_TYPE);
  return { ...headers, accept: `${json.replace(JSON_TYPE, PROTOBUF_TYPE)}, ${json}` };
}

export function isProtobuf(headers: IncomingHttpHeaders): boolean {
  return headers["content-type"]?.startsWith(PROTOBUF_TYPE) ?? false;
}

/** Gives undefined for a body that is not protobuf. */
export function decodeStatus(body: Uint8Array): Status | undefined {
  return PREFIX.equals(body.subarray(0, PREFIX.length)) ? decodeObject(body, STATUS) : undefined;
}

function decodeObject<T>(wrapped: Uint8Array, message: Message): T {
  const { content } = decode<{ content: Uint8Array }>(wrapped.subarray(PREFIX.length), ENVELOPE);
  return decode(content, message);
}

function decode<T>(encoded: Uint8Array, message: Message): T {
  return readUntil(new PbfReader(encoded), message, encoded.length);
}

/** Decodes a watch's events as they arrive. */
export class ProtobufEventParser {
  private pending: Buffer = Buffer.alloc(0);

  constructor(private readonly message: Message) {}

  /** The start of an event is waiting for its rest. */
  get pendingSize(): number {
    return this.pending.length;
  }

  *push(chunk: Buffer): Generator<unknown> {
    this.pending = this.pending.length > 0 ? Buffer.concat([this.pending, chunk]) : chunk;
    while (this.pending.length >= FRAME_HEADER_BYTES) {
      const end = FRAME_HEADER_BYTES + this.pending.readUInt32BE();
      if (end > this.pending.length) return;
      const frame = this.pending.subarray(FRAME_HEADER_BYTES, end);
      this.pending = this.pending.subarray(end);
      const { type, object } = decode<{ type: string; object: { raw: Uint8Array } }>(frame, EVENT);
      yield { type, object: decodeObject(object.raw, type === "ERROR" ? STATUS : this.message) };
    }
  }
}

/** Decodes a list's items as they arrive, so that a large collection is never held whole. */
export class ProtobufListParser {
  private metadata: ListMetadata | undefined;
  private pending: Buffer = Buffer.alloc(0);
  private prefixBytesLeft = PREFIX.length;
  /** The count is undefined until the envelope's content, which is the list, has begun. */
  private listBytesLeft: number | undefined;

  constructor(private readonly message: Message) {}

  push(chunk: Buffer): unknown[] {
    const skipped = Math.min(this.prefixBytesLeft, chunk.length);
    this.prefixBytesLeft -= skipped;
    const reader = new PbfReader(Buffer.concat([this.pending, chunk.subarray(skipped)]));
    const items: unknown[] = [];
    let start = 0;
    while (this.listBytesLeft !== 0 && this.readField(reader, items)) start = reader.pos;
    this.pending = Buffer.from(reader.buf.subarray(start));
    return items;
  }

  /** Returns the list without its items. It throws if that was cut short. */
  end(): { metadata: ListMetadata | undefined } {
    if (this.listBytesLeft !== 0) throw new RangeError("the list ends before its last item");
    return { metadata: this.metadata };
  }

  /** Every field of the envelope and of the list has a length. It returns false if the next one has not wholly arrived. */
  private readField(reader: PbfReader, items: unknown[]): boolean {
    const start = reader.pos;
    if (!reader.buf.subarray(start + 1, start + 1 + MAX_LENGTH_BYTES).some((byte) => byte < 0x80)) return false;
    const field = reader.readVarint() >>> 3;
    const [lengthAt, length] = [reader.pos, reader.readVarint()];
    if (this.listBytesLeft === undefined && field === ENVELOPE_CONTENT) {
      this.listBytesLeft = length;
      return true;
    }
    const end = reader.pos + length;
    if (end > reader.length) return false;
    if (this.listBytesLeft !== undefined) {
      this.listBytesLeft -= end - start;
      if (field === LIST.ITEMS) items.push(readUntil(reader, this.message, end));
      reader.pos = lengthAt;
      if (field === LIST.METADATA) this.metadata = LIST_METADATA(reader);
    }
    reader.pos = end;
    return true;
  }
}
