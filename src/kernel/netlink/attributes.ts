import { aligned, IS_LITTLE_ENDIAN } from "./bytes.js";
import { ATTRIBUTE_HEADER_BYTES, type AttributeTree } from "./message-writer.js";

/** The top two bits of an attribute's type are flags. */
const TYPE_MASK = 0x3fff;

/** Reads a run of netlink attributes in place. It copies nothing, so it is valid only until the socket's next read. */
export class Attributes {
  constructor(
    private readonly buffer: Buffer,
    private readonly start: number = 0,
    private readonly end: number = buffer.length,
  ) {}

  /** The copy stays valid. */
  copy(): Attributes {
    return new Attributes(Buffer.from(this.buffer.subarray(this.start, this.end)));
  }

  has(type: number): boolean {
    return this.find(type) >= 0;
  }

  bytes(type: number): Buffer | undefined {
    const at = this.find(type);
    return at < 0 ? undefined : this.buffer.subarray(at + ATTRIBUTE_HEADER_BYTES, this.endOf(at));
  }

  /** Gives a string with one character for each byte. */
  packed(type: number): string | undefined {
    const at = this.find(type);
    return at < 0 ? undefined : this.buffer.toString("latin1", at + ATTRIBUTE_HEADER_BYTES, this.endOf(at));
  }

  string(type: number): string | undefined {
    const at = this.find(type);
    return at < 0 ? undefined : this.buffer.toString("utf8", at + ATTRIBUTE_HEADER_BYTES, this.endOf(at) - 1);
  }

  /** Reads a big-endian number of one to four bytes. */
  number(type: number): number | undefined {
    const at = this.find(type);
    if (at < 0) return undefined;
    return this.buffer.readUIntBE(at + ATTRIBUTE_HEADER_BYTES, this.endOf(at) - at - ATTRIBUTE_HEADER_BYTES);
  }

  hostU32(type: number): number | undefined {
    const at = this.find(type);
    if (at < 0) return undefined;
    return this.buffer[IS_LITTLE_ENDIAN ? "readUInt32LE" : "readUInt32BE"](at + ATTRIBUTE_HEADER_BYTES);
  }

  /** Returns an empty list of attributes if there is none of this type. */
  nested(type: number): Attributes {
    const at = this.find(type);
    return at < 0 ? new Attributes(this.buffer, 0, 0) : this.inside(at);
  }

  /** Gives what is inside each attribute, for a list whose items all have one type. */
  items(): Attributes[] {
    const items: Attributes[] = [];
    for (let at = this.start; at + ATTRIBUTE_HEADER_BYTES <= this.end; at = this.after(at)) items.push(this.inside(at));
    return items;
  }

  /** Whether each attribute of `tree` is here with that value. The kernel may have added others. */
  includes(tree: AttributeTree): boolean {
    return Object.entries<AttributeTree[number]>(tree as Record<string, never>).every(([key, value]) => {
      const type = Number(key);
      if (value === undefined) return true;
      if (typeof value === "number") return this.number(type) === value >>> 0;
      if (typeof value === "string") return this.string(type) === value;
      return value instanceof Uint8Array ? this.bytes(type)?.equals(value) : this.nested(type).includes(value);
    });
  }

  private find(type: number): number {
    for (let at = this.start; at + ATTRIBUTE_HEADER_BYTES <= this.end; at = this.after(at)) {
      if ((this.u16(at + 2) & TYPE_MASK) === type) return at;
    }
    return -1;
  }

  private inside(at: number): Attributes {
    return new Attributes(this.buffer, at + ATTRIBUTE_HEADER_BYTES, this.endOf(at));
  }

  private endOf(at: number): number {
    return at + this.u16(at);
  }

  private after(at: number): number {
    return at + Math.max(ATTRIBUTE_HEADER_BYTES, aligned(this.u16(at)));
  }

  private u16(at: number): number {
    return IS_LITTLE_ENDIAN ? this.buffer.readUInt16LE(at) : this.buffer.readUInt16BE(at);
  }
}
