// The messages that list and destroy TCP sockets, as linux/inet_diag.h defines them.
import type { Endpoint } from "../../base/address.js";
import type { Family } from "../../base/subnet.js";
import { ADDRESS_FAMILIES, bigEndian, hostU32, ipFromBytes, IS_LITTLE_ENDIAN, viewOf } from "./bytes.js";
import { MessageWriter, NLM_F } from "./message-writer.js";
import type { NetlinkMessage } from "./socket.js";

const SOCK_DIAG_BY_FAMILY = 20;
const SOCK_DESTROY = 21;
const IPPROTO_TCP = 6;
const TCP = { SYN_RECV: 3, TIME_WAIT: 6, CLOSE: 7, LISTEN: 10, CLOSING: 11 };
const ALL_STATES = (2 << TCP.CLOSING) - 1;
const STATE_MASKS = {
  listening: 1 << TCP.LISTEN,
  /** In the other states, no program is waiting on the socket for a peer. */
  connected: ALL_STATES & ~((1 << TCP.SYN_RECV) | (1 << TCP.TIME_WAIT) | (1 << TCP.CLOSE) | (1 << TCP.LISTEN)),
};
/** These are offsets in inet_diag_sockid. */
const SOCKID = { localPort: 0, remotePort: 2, localIp: 4, remoteIp: 20, end: 48 };
/** These are offsets in inet_diag_msg. */
const REPLY = { id: 4, inode: 68 };

export interface TcpSocket {
  readonly family: Family;
  /** An IPv6 socket that is connected over IPv4 has its IPv4 addresses here. */
  readonly local: Endpoint;
  readonly remote: Endpoint;
  readonly inode: number;
  /** This is the kernel's inet_diag_sockid. Its cookie names this one socket, and no later one with the same addresses. */
  readonly id: Uint8Array;
}

/** No socket has port 0, so a request to destroy this one only shows whether the kernel could. */
export const NO_SOCKET: Pick<TcpSocket, "family" | "id"> = { family: 4, id: new Uint8Array(SOCKID.end) };

/** A `remotePort` of 0 matches any. */
export function socketsRequest(family: Family, state: keyof typeof STATE_MASKS, remotePort: number): MessageWriter {
  const id = new Uint8Array(SOCKID.end);
  id.set(bigEndian(remotePort, 2), SOCKID.remotePort);
  return new MessageWriter().message(SOCK_DIAG_BY_FAMILY, NLM_F.DUMP, inetDiagRequest(family, STATE_MASKS[state], id));
}

export function destroyRequest(sockets: readonly Pick<TcpSocket, "family" | "id">[]): MessageWriter {
  const messages = new MessageWriter();
  for (const { family, id } of sockets) messages.message(SOCK_DESTROY, 0, inetDiagRequest(family, ALL_STATES, id));
  return messages;
}

export function readSocket({ payload }: NetlinkMessage): TcpSocket {
  const family = payload[0] === ADDRESS_FAMILIES[4] ? 4 : 6;
  const id = Buffer.from(payload.subarray(REPLY.id, REPLY.id + SOCKID.end));
  const endpoint = (ipAt: number, portAt: number): Endpoint => ({
    host: ipFromBytes(id.subarray(ipAt, ipAt + (family === 4 ? 4 : 16))),
    port: id.readUInt16BE(portAt),
  });
  return {
    family,
    local: endpoint(SOCKID.localIp, SOCKID.localPort),
    remote: endpoint(SOCKID.remoteIp, SOCKID.remotePort),
    inode: viewOf(payload).getUint32(REPLY.inode, IS_LITTLE_ENDIAN),
    id,
  };
}

/** Writes an inet_diag_req_v2. */
function inetDiagRequest(family: Family, states: number, id: Uint8Array): Buffer {
  return Buffer.concat([Uint8Array.of(ADDRESS_FAMILIES[family], IPPROTO_TCP, 0, 0), hostU32(states), id]);
}
