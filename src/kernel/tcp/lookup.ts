// Asks sock_diag for one TCP socket by its addresses. That is a hash lookup, and needs no capability.
import { closeSync, readSync, writeSync } from "node:fs";
import type { Endpoint } from "../../base/address.js";
import { familyOf } from "../../base/subnet.js";
import { NetlinkError } from "../errors.js";
import { Attributes } from "../netlink/attributes.js";
import { ADDRESS_FAMILIES, hostU32, ipToBytes, IS_LITTLE_ENDIAN, viewOf } from "../netlink/bytes.js";
import { MESSAGE_HEADER_BYTES, MessageWriter } from "../netlink/message-writer.js";
import { openNetlink } from "../netlink/syscalls.js";

const NETLINK_SOCK_DIAG = 4;
const SOCK_DIAG_BY_FAMILY = 20;
const IPPROTO_TCP = 6;
const ANY_STATE = 0xffffffff;
/** The kernel adds this attribute from Linux 5.8. */
const INET_DIAG_CGROUP_ID = 21;
/** `SOCKID` holds offsets in inet_diag_sockid, and `REPLY` offsets in inet_diag_msg. */
const SOCKID = { localPort: 0, remotePort: 2, localIp: 4, remoteIp: 20, cookie: 40, end: 48 };
const REPLY = { remotePort: 6, uid: 64, inode: 68, attributes: 72 };
const REPLY_BYTES = 1024;

export interface SocketOrigin {
  readonly uid: number;
  /** The inode is 0 once no program has the socket open, and the uid then means nothing. */
  readonly inode: number;
  /** The socket was made in this cgroup of version 2. */
  readonly cgroupId: bigint | undefined;
}

/** Throws if the kernel finds no such socket, which is also its answer if it lacks the module tcp_diag. */
export function lookUpSocket(local: Endpoint, remote: Endpoint): SocketOrigin {
  const id = Buffer.alloc(SOCKID.end).fill(0xff, SOCKID.cookie);
  id.writeUInt16BE(local.port, SOCKID.localPort);
  id.writeUInt16BE(remote.port, SOCKID.remotePort);
  id.set(ipToBytes(local.host), SOCKID.localIp);
  id.set(ipToBytes(remote.host), SOCKID.remoteIp);
  const protocol = Uint8Array.of(ADDRESS_FAMILIES[familyOf(local.host)], IPPROTO_TCP, 0, 0);
  const reply = ask(
    new MessageWriter().message(SOCK_DIAG_BY_FAMILY, 0, Buffer.concat([protocol, hostU32(ANY_STATE), id])),
  );

  const payload = reply.subarray(MESSAGE_HEADER_BYTES);
  const isSocket = viewOf(reply).getUint16(4, IS_LITTLE_ENDIAN) === SOCK_DIAG_BY_FAMILY;
  // With no such connection, the kernel would settle for a listener on the local port.
  if (!isSocket || payload.readUInt16BE(REPLY.remotePort) !== remote.port)
    throw new NetlinkError("ENOENT").about("look up a TCP socket", { module: "tcp_diag" });
  const cgroup = new Attributes(payload, REPLY.attributes).bytes(INET_DIAG_CGROUP_ID);
  return {
    uid: viewOf(payload).getUint32(REPLY.uid, IS_LITTLE_ENDIAN),
    inode: viewOf(payload).getUint32(REPLY.inode, IS_LITTLE_ENDIAN),
    cgroupId: cgroup && viewOf(cgroup).getBigUint64(0, IS_LITTLE_ENDIAN),
  };
}

/** The kernel answers during the write, so this never waits. */
function ask(request: MessageWriter): Buffer {
  const { fd } = openNetlink(NETLINK_SOCK_DIAG);
  try {
    writeSync(fd, request.bytes);
    const reply = Buffer.alloc(REPLY_BYTES);
    return reply.subarray(0, readSync(fd, reply));
  } finally {
    closeSync(fd);
  }
}
