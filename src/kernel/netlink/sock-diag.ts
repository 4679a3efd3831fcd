// The messages that list TCP sockets, as linux/inet_diag.h defines them.
import type { Family } from "../../base/subnet.js";
import { ADDRESS_FAMILIES, hostU32, IS_LITTLE_ENDIAN, viewOf } from "./bytes.js";
import { MessageWriter, NLM_F } from "./message-writer.js";
import type { NetlinkMessage } from "./socket.js";

const SOCK_DIAG_BY_FAMILY = 20;
const IPPROTO_TCP = 6;
const TCP_LISTEN = 10;
const SOCKID_BYTES = 48;
/** The numbers are offsets in inet_diag_msg. */
const REPLY = { localPort: 4, inode: 68 };

export interface TcpSocket {
  readonly port: number;
  readonly inode: number;
}

/** The request is an inet_diag_req_v2, whose empty inet_diag_sockid matches every socket. */
export function listenersRequest(family: Family): MessageWriter {
  const request = Buffer.concat([
    Uint8Array.of(ADDRESS_FAMILIES[family], IPPROTO_TCP, 0, 0),
    hostU32(1 << TCP_LISTEN),
    new Uint8Array(SOCKID_BYTES),
  ]);
  return new MessageWriter().message(SOCK_DIAG_BY_FAMILY, NLM_F.DUMP, request);
}

export function readSocket({ payload }: NetlinkMessage): TcpSocket {
  return {
    port: payload.readUInt16BE(REPLY.localPort),
    inode: viewOf(payload).getUint32(REPLY.inode, IS_LITTLE_ENDIAN),
  };
}
