// The messages for links, addresses, routes and nexthop objects, as linux/rtnetlink.h and its neighbours define them.
import type { Family } from "../../base/subnet.js";
import { Attributes } from "./attributes.js";
import { ADDRESS_FAMILIES, aligned, hostU32, ipFromBytes, ipToBytes, IS_LITTLE_ENDIAN, viewOf } from "./bytes.js";
import { MessageWriter, NLM_F } from "./message-writer.js";
import type { NetlinkMessage } from "./socket.js";

const RTM = { DELLINK: 17, GETLINK: 18, GETADDR: 22, GETROUTE: 26, GETNEXTHOP: 106 };
const BYTES = { ifinfomsg: 16, ifaddrmsg: 8, rtmsg: 12, rtnexthop: 8, nhmsg: 8, nexthop_grp: 8 };
const IFLA = { IFNAME: 3, MASTER: 10, LINKINFO: 18, EXT_MASK: 29 };
const IFLA_INFO_KIND = 1;
const IFF = { UP: 0x1, LOWER_UP: 0x10000 };
const RTEXT_FILTER_SKIP_STATS = 1 << 3;
const IFA = { ADDRESS: 1, LOCAL: 2, LABEL: 3, FLAGS: 8 };
/** The IFA_F flags are listed from the lowest bit up, by the names that `ip address` prints. */
const ADDRESS_FLAGS = [
  "secondary",
  "nodad",
  "optimistic",
  "dadfailed",
  "home",
  "deprecated",
  "tentative",
  "dynamic",
  "mngtmpaddr",
  "noprefixroute",
  "autojoin",
  "stable-privacy",
];
/** An address is dynamic when this flag is clear. */
const IFA_F_PERMANENT = 0x80;
const RTA = { DST: 1, OIF: 4, GATEWAY: 5, PRIORITY: 6, PREFSRC: 7, MULTIPATH: 9, TABLE: 15, NH_ID: 30 };
const RT_TABLE_MAIN = 254;
const RTN_UNICAST = 1;
const RTM_F_CLONED = 0x200;
const RTNH_F_LINKDOWN = 0x10;
const NHA = { ID: 1, GROUP: 2, OIF: 5, GATEWAY: 6 };

export interface LinkMessage {
  readonly index: number;
  readonly name: string;
  readonly kind: string | undefined;
  readonly isUp: boolean;
  readonly hasCarrier: boolean;
  readonly isPort: boolean;
}

export interface AddressMessage {
  readonly linkIndex: number;
  readonly ip: string;
  readonly prefixLength: number;
  readonly flags: readonly string[];
  readonly label: string | undefined;
}

export interface NextHop {
  readonly linkIndex: number | undefined;
  readonly gateway: string | undefined;
  readonly isLinkDown: boolean;
}

export interface RouteMessage {
  readonly source: string | undefined;
  readonly metric: number;
  /** There are no hops if the kernel gives only `nexthopId`, as it does when net.ipv4.nexthop_compat_mode is 0. */
  readonly hops: readonly NextHop[];
  readonly nexthopId: number | undefined;
}

export interface NexthopObject extends NextHop {
  readonly id: number;
  /** Only a group has members, which are given by their ids. */
  readonly members: readonly number[] | undefined;
}

export function linksRequest(): MessageWriter {
  // With any mask, the kernel also makes room for its largest link, such as one with many alternative names.
  return new MessageWriter().message(RTM.GETLINK, NLM_F.DUMP, new Uint8Array(BYTES.ifinfomsg), {
    [IFLA.EXT_MASK]: hostU32(RTEXT_FILTER_SKIP_STATS),
  });
}

export function deleteLinkRequest(name: string): MessageWriter {
  return new MessageWriter().message(RTM.DELLINK, 0, new Uint8Array(BYTES.ifinfomsg), { [IFLA.IFNAME]: name });
}

export function addressesRequest(): MessageWriter {
  return new MessageWriter().message(RTM.GETADDR, NLM_F.DUMP, new Uint8Array(BYTES.ifaddrmsg));
}

export function routesRequest(family: Family): MessageWriter {
  return new MessageWriter().message(RTM.GETROUTE, NLM_F.DUMP, rtmsg(family, 0));
}

export function routeLookupRequest(ip: string): MessageWriter {
  const bytes = ipToBytes(ip);
  const header = rtmsg(bytes.length === 4 ? 4 : 6, 8 * bytes.length);
  return new MessageWriter().message(RTM.GETROUTE, 0, header, { [RTA.DST]: bytes });
}

export function nexthopsRequest(): MessageWriter {
  return new MessageWriter().message(RTM.GETNEXTHOP, NLM_F.DUMP, new Uint8Array(BYTES.nhmsg));
}

export function readLink({ payload }: NetlinkMessage): LinkMessage {
  const attributes = new Attributes(payload, BYTES.ifinfomsg);
  const flags = u32(payload, 8);
  return {
    index: u32(payload, 4),
    name: attributes.string(IFLA.IFNAME) ?? "",
    kind: attributes.nested(IFLA.LINKINFO).string(IFLA_INFO_KIND),
    isUp: (flags & IFF.UP) !== 0,
    hasCarrier: (flags & IFF.LOWER_UP) !== 0,
    isPort: attributes.has(IFLA.MASTER),
  };
}

/** Returns undefined for an address that is not an IP address, such as MCTP's. */
export function readAddress({ payload }: NetlinkMessage): AddressMessage | undefined {
  const [family, prefixLength = 0, lowFlags = 0] = payload;
  if (family !== ADDRESS_FAMILIES[4] && family !== ADDRESS_FAMILIES[6]) return undefined;
  const attributes = new Attributes(payload, BYTES.ifaddrmsg);
  // On a point-to-point link, IFA_ADDRESS is the peer's.
  const ip = ipIn(attributes, IFA.LOCAL) ?? ipIn(attributes, IFA.ADDRESS);
  if (ip === undefined) return undefined;
  const bits = (attributes.hostU32(IFA.FLAGS) ?? lowFlags) ^ IFA_F_PERMANENT;
  const flags = ADDRESS_FLAGS.filter((_, bit) => bits & (1 << bit)).map((flag) =>
    flag === "secondary" && family === ADDRESS_FAMILIES[6] ? "temporary" : flag,
  );
  return { linkIndex: u32(payload, 4), ip, prefixLength, flags, label: attributes.string(IFA.LABEL) };
}

/** A dump holds every table and the cached routes. A kernel without IPv6 answers for that family with its other routes. */
export function isMainDefaultRoute({ payload }: NetlinkMessage, family: Family): boolean {
  if (payload[0] !== ADDRESS_FAMILIES[family] || payload[1] !== 0 || payload[7] !== RTN_UNICAST) return false;
  const table = new Attributes(payload, BYTES.rtmsg).hostU32(RTA.TABLE) ?? payload[4];
  return table === RT_TABLE_MAIN && !(u32(payload, 8) & RTM_F_CLONED);
}

export function readRoute({ payload }: NetlinkMessage): RouteMessage {
  const attributes = new Attributes(payload, BYTES.rtmsg);
  const multipath = attributes.bytes(RTA.MULTIPATH);
  const linkIndex = attributes.hostU32(RTA.OIF);
  const single = linkIndex === undefined ? [] : [nextHop(linkIndex, ipIn(attributes, RTA.GATEWAY), u32(payload, 8))];
  return {
    source: ipIn(attributes, RTA.PREFSRC),
    metric: attributes.hostU32(RTA.PRIORITY) ?? 0,
    hops: multipath ? readMultipath(multipath) : single,
    nexthopId: attributes.hostU32(RTA.NH_ID),
  };
}

/** As in a route's own RTA_GATEWAY, a gateway that is not of the route's `family` is left out. */
export function readNexthopObject({ payload }: NetlinkMessage, family: Family): NexthopObject {
  const attributes = new Attributes(payload, BYTES.nhmsg);
  const group = attributes.bytes(NHA.GROUP);
  const gateway = payload[0] === ADDRESS_FAMILIES[family] ? ipIn(attributes, NHA.GATEWAY) : undefined;
  return {
    ...nextHop(attributes.hostU32(NHA.OIF), gateway, u32(payload, 4)),
    id: attributes.hostU32(NHA.ID) ?? 0,
    members:
      group && Array.from({ length: group.length / BYTES.nexthop_grp }, (_, at) => u32(group, at * BYTES.nexthop_grp)),
  };
}

/** RTA_MULTIPATH holds a run of rtnexthop structures, each followed by its own attributes. */
function readMultipath(bytes: Buffer): NextHop[] {
  const hops: NextHop[] = [];
  for (let at = 0, length = 0; at + BYTES.rtnexthop <= bytes.length; at += aligned(length)) {
    length = Math.max(BYTES.rtnexthop, viewOf(bytes).getUint16(at, IS_LITTLE_ENDIAN));
    const attributes = new Attributes(bytes, at + BYTES.rtnexthop, at + length);
    hops.push(nextHop(u32(bytes, at + 4), ipIn(attributes, RTA.GATEWAY), bytes.readUInt8(at + 2)));
  }
  return hops;
}

function nextHop(linkIndex: number | undefined, gateway: string | undefined, flags: number): NextHop {
  return { linkIndex, gateway, isLinkDown: (flags & RTNH_F_LINKDOWN) !== 0 };
}

function rtmsg(family: Family, prefixLength: number): Uint8Array {
  const header = new Uint8Array(BYTES.rtmsg);
  header.set([ADDRESS_FAMILIES[family], prefixLength]);
  return header;
}

function ipIn(attributes: Attributes, type: number): string | undefined {
  const bytes = attributes.bytes(type);
  return bytes && ipFromBytes(bytes);
}

function u32(bytes: Buffer, at: number): number {
  return viewOf(bytes).getUint32(at, IS_LITTLE_ENDIAN);
}
