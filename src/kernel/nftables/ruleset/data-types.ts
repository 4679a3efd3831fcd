// The types of the values that rules compare and sets hold.
import { hostU32, ipFromBytes, ipToBytes, IS_LITTLE_ENDIAN } from "../../netlink/bytes.js";

/**
 * These are a value's bytes as the kernel holds them, one to a character, padded to whole 32-bit words. Joining two gives
 * nftables' concatenation. A table may have a million, and a string is the smallest thing that can key a Map.
 */
export type Packed = string;

export interface DataType<Value = never> {
  /** `name` and `id` are nft's name and number for the type. The kernel stores the number, for nft to read back. */
  readonly name: string;
  readonly id: number;
  readonly bytes: number;
  readonly isHostOrder?: true;
  pack(value: Value): Packed;
  /** Gives the value as nft would read it. */
  print(packed: Packed): string;
}

const PROTOCOL_NUMBERS = { tcp: 6, udp: 17, sctp: 132 } as const;
const IFNAMSIZ = 16;
const [DOT, ZERO] = [".".charCodeAt(0), "0".charCodeAt(0)];

export const bytesOf = (packed: Packed): Buffer => Buffer.from(packed, "latin1");

const printAddress = (packed: Packed): string => ipFromBytes(bytesOf(packed));

export const IPV4_ADDRESS: DataType<string> = {
  name: "ipv4_addr",
  id: 7,
  bytes: 4,
  // The address is already valid and canonical. A general parser here would double the time of a full sync.
  pack(ip) {
    let [address, octet] = [0, 0];
    for (let at = 0; at < ip.length; at++) {
      const code = ip.charCodeAt(at);
      if (code !== DOT) octet = 10 * octet + code - ZERO;
      else {
        address = (address << 8) | octet;
        octet = 0;
      }
    }
    return String.fromCharCode(address >> 16, (address >> 8) & 0xff, address & 0xff, octet);
  },
  print: printAddress,
};

export const IPV6_ADDRESS: DataType<string> = {
  name: "ipv6_addr",
  id: 8,
  bytes: 16,
  pack: (ip) => ipToBytes(ip).toString("latin1"),
  print: printAddress,
};

export const PORT: DataType<number> = {
  name: "inet_service",
  id: 13,
  bytes: 2,
  pack: (port) => String.fromCharCode(port >> 8, port & 0xff, 0, 0),
  print: (packed) => String(bytesOf(packed).readUInt16BE()),
};

export const LENGTH: DataType<number> = { ...PORT, name: "integer", id: 4 };

export const INTEGER: DataType<number> = {
  name: "integer",
  id: 4,
  bytes: 4,
  isHostOrder: true,
  pack: (value) =>
    IS_LITTLE_ENDIAN
      ? String.fromCharCode(value & 0xff, (value >> 8) & 0xff, (value >> 16) & 0xff, value >>> 24)
      : hostU32(value).toString("latin1"),
  print: (packed) => String(bytesOf(packed)[IS_LITTLE_ENDIAN ? "readUInt32LE" : "readUInt32BE"]()),
};

export const MARK: DataType<number> = {
  ...INTEGER,
  name: "mark",
  id: 19,
  print: (packed) => `0x${Number(INTEGER.print(packed)).toString(16)}`,
};

/** As in nft, a name that ends in * matches every link that starts with the rest. */
export const LINK_NAME: DataType<string> = {
  name: "ifname",
  id: 41,
  bytes: IFNAMSIZ,
  pack(name) {
    const packed = Buffer.from(name).toString("latin1");
    return packed.endsWith("*") ? packed.slice(0, -1) : packed.padEnd(IFNAMSIZ, "\0");
  },
  print(packed) {
    const [name = "", padding] = bytesOf(packed).toString().split("\0");
    return `"${name}${padding === undefined ? "*" : ""}"`;
  },
};

export const PROTOCOL = enumeration("inet_proto", 12, 1, PROTOCOL_NUMBERS);
export const IP_VERSION = enumeration("nf_proto", 2, 1, { ipv4: 2, ipv6: 10 });
export const ADDRESS_TYPE = enumeration("fib_addrtype", 38, 4, { local: 2 });
export const CONNTRACK_DIRECTION = enumeration("ct_dir", 27, 1, { original: 0, reply: 1 });
export const CONNTRACK_STATE = enumeration("ct_state", 26, 4, { invalid: 0x1 });
export const CONNTRACK_STATUS = enumeration("ct_status", 28, 4, { dnat: 0x20, dying: 0x200 });
export const TCP_FLAG = enumeration("tcp_flag", 15, 1, { syn: 0x2, rst: 0x4, ack: 0x10 });

/** Prints a concatenation, in which each type has its own words. */
export function printEach(types: readonly DataType[], packed: Packed): string[] {
  let at = 0;
  return types.map((type) => type.print(packed.slice(at, (at += paddedBytes(type)))));
}

export function paddedBytes({ bytes }: DataType): number {
  return 4 * Math.ceil(bytes / 4);
}

function enumeration<Name extends string>(
  name: string,
  id: number,
  bytes: 1 | 4,
  numbers: Readonly<Record<Name, number>>,
): DataType<Name> {
  const pack = (value: Name): Packed =>
    bytes === 4 ? INTEGER.pack(numbers[value]) : String.fromCharCode(numbers[value], 0, 0, 0);
  const print = (packed: Packed): string =>
    (Object.keys(numbers) as Name[]).find((value) => pack(value) === packed) ??
    (bytes === 4 ? INTEGER.print(packed) : String(packed.charCodeAt(0)));
  return { name, id, bytes, pack, print };
}
