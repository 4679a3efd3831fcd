// The header that nftables' and conntrack's messages share.
import { Attributes } from "./attributes.js";
import type { NetlinkMessage } from "./socket.js";

export const NFNL_SUBSYS = { CTNETLINK: 1, NFTABLES: 10 } as const;
const NFGENMSG_BYTES = 4;

export function netfilterType(subsystem: number, message: number): number {
  return (subsystem << 8) | message;
}

export function nfgenmsg(family: number, resourceId: number = 0): Uint8Array {
  return Uint8Array.of(family, 0, resourceId >> 8, resourceId & 0xff);
}

export function netfilterFamily({ payload }: NetlinkMessage): number {
  return payload[0] ?? 0;
}

export function netfilterAttributes({ payload }: NetlinkMessage): Attributes {
  return new Attributes(payload, NFGENMSG_BYTES);
}
