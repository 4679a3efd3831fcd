// Addresses and numbers as netlink carries them.
import { endianness } from "node:os";
import ipaddr from "ipaddr.js";
import type { Family } from "../../base/subnet.js";

/** Netlink's own headers are in the machine's byte order. Most of netfilter's values are big-endian. */
export const IS_LITTLE_ENDIAN = endianness() === "LE";

/** The numbers are AF_INET and AF_INET6, which netfilter's NFPROTO_IPV4 and NFPROTO_IPV6 equal. */
export const ADDRESS_FAMILIES: Readonly<Record<Family, number>> = { 4: 2, 6: 10 };

export function ipToBytes(ip: string): Buffer {
  return Buffer.from(ipaddr.parse(ip).toByteArray());
}

/** Gives the canonical form, so an IPv4-mapped address becomes IPv4. */
export function ipFromBytes(bytes: Uint8Array): string {
  if (bytes.length === 4) return `${bytes[0]}.${bytes[1]}.${bytes[2]}.${bytes[3]}`;
  const ip = new ipaddr.IPv6([...bytes]);
  return (ip.isIPv4MappedAddress() ? ip.toIPv4Address() : ip).toString();
}

export function hostU32(value: number): Buffer {
  return Buffer.from(Uint32Array.of(value).buffer);
}

export function bigEndian(value: number, size: 1 | 2 | 4 | 8): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64BE(BigInt(value));
  return bytes.subarray(8 - size);
}

export function viewOf({ buffer, byteOffset, byteLength }: Uint8Array): DataView {
  return new DataView(buffer, byteOffset, byteLength);
}

/** Every message and every attribute starts at a multiple of four bytes. */
export function aligned(length: number): number {
  return (length + 3) & ~3;
}
