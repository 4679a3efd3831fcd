import { aligned, IS_LITTLE_ENDIAN, viewOf } from "./bytes.js";

export const MESSAGE_HEADER_BYTES = 16;
export const ATTRIBUTE_HEADER_BYTES = 4;
export const NLM_F = { REQUEST: 0x1, ACK: 0x4, DUMP: 0x300, CREATE: 0x400, APPEND: 0x800 } as const;
const NLA_F_NESTED = 0x8000;
const MAX_ATTRIBUTE_BYTES = 0xffff;
const INITIAL_BYTES = 1024;

/** A number is a big-endian u32, as most of netfilter's are. bytes.ts makes the other kinds. A string gets its NUL. */
export type AttributeValue = number | string | Uint8Array | AttributeTree;

/** The keys are attribute types. One whose value is undefined is left out. */
export interface AttributeTree {
  readonly [type: number]: AttributeValue | undefined;
}

/** Writes netlink messages into one buffer, to be sent together. Their sequence numbers count from 0. */
export class MessageWriter {
  count = 0;
  private buffer = Buffer.alloc(INITIAL_BYTES);
  private view = viewOf(this.buffer);
  private length = 0;

  get bytes(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  /** `header` is the protocol's own, such as nfgenmsg. A function in place of `attributes` writes them itself. */
  message(type: number, flags: number, header: Uint8Array, attributes: AttributeTree | (() => void) = {}): this {
    const start = this.reserve(MESSAGE_HEADER_BYTES + header.length);
    this.view.setUint16(start + 4, type, IS_LITTLE_ENDIAN);
    this.view.setUint16(start + 6, NLM_F.REQUEST | flags, IS_LITTLE_ENDIAN);
    this.view.setUint32(start + 8, this.count++, IS_LITTLE_ENDIAN);
    this.buffer.set(header, start + MESSAGE_HEADER_BYTES);
    if (typeof attributes === "function") attributes();
    else this.attributes(attributes);
    this.view.setUint32(start, this.length - start, IS_LITTLE_ENDIAN);
    return this;
  }

  attributes(tree: AttributeTree): void {
    for (const type in tree) {
      const value = tree[type];
      if (value !== undefined) this.attribute(Number(type), value);
    }
  }

  attribute(type: number, value: AttributeValue): void {
    if (typeof value === "number") {
      const at = this.open(type, 4);
      this.view.setUint32(at, value);
    } else if (typeof value === "string") {
      const at = this.open(type, Buffer.byteLength(value) + 1);
      this.buffer.write(value, at);
    } else if (value instanceof Uint8Array) {
      const at = this.open(type, value.length);
      this.buffer.set(value, at);
    } else {
      const nest = this.beginNest(type);
      this.attributes(value);
      this.endNest(nest);
    }
  }

  /** Each character of `bytes` is one byte. */
  packedAttribute(type: number, bytes: string): void {
    const at = this.open(type, bytes.length);
    for (let index = 0; index < bytes.length; index++) this.buffer[at + index] = bytes.charCodeAt(index);
  }

  /** Copies attributes as the kernel wrote them. */
  encodedAttributes(bytes: Uint8Array): void {
    const at = this.reserve(bytes.length);
    this.buffer.set(bytes, at);
  }

  /** What is written until `endNest` goes inside this attribute. */
  beginNest(type: number): number {
    return this.open(type | NLA_F_NESTED, 0) - ATTRIBUTE_HEADER_BYTES;
  }

  endNest(start: number): void {
    const size = this.length - start;
    if (size > MAX_ATTRIBUTE_BYTES) throw new RangeError(`a netlink attribute of ${size} bytes is over the limit`);
    this.view.setUint16(start, size, IS_LITTLE_ENDIAN);
  }

  /** Writes an attribute's header, and returns where its value goes. */
  private open(type: number, size: number): number {
    const start = this.reserve(ATTRIBUTE_HEADER_BYTES + size);
    this.view.setUint16(start, ATTRIBUTE_HEADER_BYTES + size, IS_LITTLE_ENDIAN);
    this.view.setUint16(start + 2, type, IS_LITTLE_ENDIAN);
    return start + ATTRIBUTE_HEADER_BYTES;
  }

  /** Reserving space may replace `buffer` and `view`, so read those only afterwards. */
  private reserve(size: number): number {
    const start = this.length;
    this.length += aligned(size);
    if (this.length > this.buffer.length) {
      this.buffer = Buffer.concat([this.buffer], 2 * this.length);
      this.view = viewOf(this.buffer);
    }
    return start;
  }
}
