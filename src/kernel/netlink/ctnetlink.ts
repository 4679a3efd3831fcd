// Conntrack's messages, as linux/netfilter/nfnetlink_conntrack.h defines them.
import type { Endpoint } from "../../base/address.js";
import type { Family } from "../../base/subnet.js";
import type { Attributes } from "./attributes.js";
import { ADDRESS_FAMILIES, bigEndian, hostU32, ipFromBytes, ipToBytes } from "./bytes.js";
import { MessageWriter, NLM_F } from "./message-writer.js";
import { netfilterAttributes, netfilterFamily, netfilterType, nfgenmsg, NFNL_SUBSYS } from "./netfilter.js";
import type { NetlinkMessage } from "./socket.js";

const IPCTNL_MSG_CT = { GET: 1, DELETE: 2, GET_STATS: 5 };
const CTA = { TUPLE_ORIG: 1, TUPLE_REPLY: 2, STATUS: 3, PROTOINFO: 4, ID: 12, ZONE: 18, FILTER: 25 };
const CTA_TUPLE = { IP: 1, PROTO: 2 };
const CTA_IP = { 4: { source: 1, destination: 2 }, 6: { source: 3, destination: 4 } };
const CTA_PROTO = { NUM: 1, source: 2, destination: 3 };
const CTA_PROTOINFO_TCP = 1;
const CTA_PROTOINFO_TCP_STATE = 1;
const CTA_FILTER_ORIG_FLAGS = 1;
/** No header exports these. They are in the kernel's net/netfilter/nf_internals.h. */
const CTA_FILTER_F = { IP_DST: 1 << 1, PROTO_NUM: 1 << 3, PROTO_DST_PORT: 1 << 5 };
const IPS = { DST_NAT: 1 << 5, OFFLOAD: 1 << 14 };
const IP_PROTOCOLS = { tcp: 6, udp: 17 };
const TCP_STATES = [undefined, "SYN_SENT", "SYN_RECV", "ESTABLISHED"] as const;
/** Formatting an IPv6 address costs more than all the rest of an entry, and most entries share a few addresses. */
const MAX_REMEMBERED_ADDRESSES = 10_000;

/** A ConntrackFilter selects entries by their original tuple. */
export interface ConntrackFilter {
  readonly family: Family;
  readonly protocol?: keyof typeof IP_PROTOCOLS;
  /** The destination is the one that the client dialled. A port needs a protocol. */
  readonly destination?: { readonly host: string; readonly port?: number };
}

/** An entry points into the socket's buffer, so it is valid only in the dump's handler. */
export class ConntrackEntry {
  /** The frontend is the destination that the client dialled, from the original tuple. */
  readonly frontend: Endpoint;
  private readonly original: Attributes;

  constructor(
    private readonly attributes: Attributes,
    private readonly reader: ConntrackReader,
  ) {
    this.original = attributes.nested(CTA.TUPLE_ORIG);
    this.frontend = reader.endpoint(this.original, "destination");
  }

  get client(): Endpoint {
    return this.reader.endpoint(this.original, "source");
  }

  /** Returns the destination after DNAT, from the reply tuple. */
  get backend(): Endpoint {
    return this.reader.endpoint(this.attributes.nested(CTA.TUPLE_REPLY), "source");
  }

  /** Returns the client's address as the backend sees it, after any masquerading. */
  get translatedClient(): Endpoint {
    return this.reader.endpoint(this.attributes.nested(CTA.TUPLE_REPLY), "destination");
  }

  get protocol(): number | undefined {
    return this.original.nested(CTA_TUPLE.PROTO).number(CTA_PROTO.NUM);
  }

  get hasDnat(): boolean {
    return this.hasStatus(IPS.DST_NAT);
  }

  /** Returns undefined for a connection that is closing. */
  get tcpState(): (typeof TCP_STATES)[number] {
    const state = this.attributes.nested(CTA.PROTOINFO).nested(CTA_PROTOINFO_TCP).number(CTA_PROTOINFO_TCP_STATE);
    // Some kernels give no state for an entry in a flowtable, which takes only established connections.
    if (state === undefined) return this.hasStatus(IPS.OFFLOAD) ? "ESTABLISHED" : undefined;
    return TCP_STATES[state];
  }

  /**
   * Names the entry by its reply tuple, which holds the backend. The id cannot spare a client's next connection from the same port:
   * it is a hash of the original tuple and of memory that the kernel reuses at once. A zone for one direction is inside the tuple.
   */
  writeDelete(messages: MessageWriter): void {
    const tuple = this.attributes.bytes(CTA.TUPLE_REPLY);
    // A delete with no tuple would flush the whole table.
    if (!tuple) throw new Error("the kernel listed a conntrack entry with no reply tuple");
    messages.message(typeOf(IPCTNL_MSG_CT.DELETE), 0, this.reader.header, () => {
      const nest = messages.beginNest(CTA.TUPLE_REPLY);
      messages.encodedAttributes(tuple);
      messages.endNest(nest);
      for (const type of [CTA.ZONE, CTA.ID]) {
        const value = this.attributes.bytes(type);
        if (value) messages.attribute(type, value);
      }
    });
  }

  private hasStatus(bit: number): boolean {
    return ((this.attributes.number(CTA.STATUS) ?? 0) & bit) !== 0;
  }
}

/** Asks for the entries that match a filter, and reads the replies. */
export class ConntrackReader {
  readonly header: Uint8Array;
  private readonly addresses = new Map<string, string>();

  constructor(private readonly filter: ConntrackFilter) {
    this.header = nfgenmsg(ADDRESS_FAMILIES[filter.family]);
  }

  dumpRequest(): MessageWriter {
    const { family, protocol, destination } = this.filter;
    // Many kernels invert CTA_FILTER's comparison of IPv6 addresses, and would give every entry but the wanted ones.
    const host = family === 4 ? destination?.host : undefined;
    const port = destination?.port;
    const flags =
      (host === undefined ? 0 : CTA_FILTER_F.IP_DST) |
      (protocol === undefined ? 0 : CTA_FILTER_F.PROTO_NUM) |
      (port === undefined ? 0 : CTA_FILTER_F.PROTO_DST_PORT);
    return new MessageWriter().message(typeOf(IPCTNL_MSG_CT.GET), NLM_F.DUMP, this.header, {
      [CTA.TUPLE_ORIG]: {
        [CTA_TUPLE.IP]: host === undefined ? undefined : { [CTA_IP[family].destination]: ipToBytes(host) },
        [CTA_TUPLE.PROTO]: protocol && {
          [CTA_PROTO.NUM]: bigEndian(IP_PROTOCOLS[protocol], 1),
          [CTA_PROTO.destination]: port === undefined ? undefined : bigEndian(port, 2),
        },
      },
      [CTA.FILTER]: { [CTA_FILTER_ORIG_FLAGS]: hostU32(flags) },
    });
  }

  /** Gives the entry if it matches the filter. The kernel's filter only saves work: before Linux 5.8 it is ignored. */
  read(message: NetlinkMessage): ConntrackEntry | undefined {
    const { family, protocol, destination } = this.filter;
    if (netfilterFamily(message) !== ADDRESS_FAMILIES[family]) return undefined;
    const entry = new ConntrackEntry(netfilterAttributes(message), this);
    if (protocol && entry.protocol !== IP_PROTOCOLS[protocol]) return undefined;
    const { host, port } = entry.frontend;
    return !destination || (host === destination.host && port === (destination.port ?? port)) ? entry : undefined;
  }

  /** The port is 0 for a protocol that has none. */
  endpoint(tuple: Attributes, side: "source" | "destination"): Endpoint {
    const packed = tuple.nested(CTA_TUPLE.IP).packed(CTA_IP[this.filter.family][side]) ?? "";
    let host = this.addresses.get(packed);
    if (host === undefined) {
      if (this.addresses.size >= MAX_REMEMBERED_ADDRESSES) this.addresses.clear();
      this.addresses.set(packed, (host = ipFromBytes(Buffer.from(packed, "latin1"))));
    }
    return { host, port: tuple.nested(CTA_TUPLE.PROTO).number(CTA_PROTO[side]) ?? 0 };
  }
}

export function statisticsRequest(): MessageWriter {
  return new MessageWriter().message(typeOf(IPCTNL_MSG_CT.GET_STATS), 0, nfgenmsg(0));
}

function typeOf(message: number): number {
  return netfilterType(NFNL_SUBSYS.CTNETLINK, message);
}
