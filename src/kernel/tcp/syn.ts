// Sends a lone SYN from an address that need not be this host's. A socket that is connected between the two addresses
// answers it with an ACK (RFC 5961), and a host that has no such socket answers with a reset.
import { closeSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { codeOf } from "../../base/errors.js";
import { familyOf } from "../../base/subnet.js";
import { KernelError, NetlinkError } from "../errors.js";
import { ADDRESS_FAMILIES, ipToBytes } from "../netlink/bytes.js";
import { bindSocket, connectSocket, openTcpSocket, setSocketOption } from "../netlink/syscalls.js";

/** The options are IP_TRANSPARENT and IPV6_TRANSPARENT. CAP_NET_ADMIN allows them, where a raw socket would need CAP_NET_RAW. */
const TRANSPARENT = { 4: { level: 0, name: 19 }, 6: { level: 41, name: 75 } };
const TCP_REPAIR = { level: 6, name: 19 };
/** The sizes and offsets give the layout of sockaddr_in and sockaddr_in6. */
const SOCKADDR = { 4: { bytes: 16, ipAt: 4 }, 6: { bytes: 28, ipAt: 8 } };
const SOCKADDR_PORT_AT = 2;
/** The kernel handles a local answer inside the call, so the event loop gets a turn after this many. */
const SYNS_PER_TURN = 32;

export interface Syn {
  /** With port 0, the kernel picks a free one. */
  readonly from: Endpoint;
  readonly to: Endpoint;
}

/** Tries each one, and resolves to the first refusal, if there was any. */
export async function sendSyns(syns: readonly Syn[]): Promise<KernelError | undefined> {
  let refusal: KernelError | undefined;
  for (const [index, { from, to }] of syns.entries()) {
    if (index > 0 && index % SYNS_PER_TURN === 0) await setImmediate();
    try {
      // Closing the socket before any answer sends nothing more.
      withSocketAt(from, (fd) => connectSocket(fd, socketAddress(to)));
    } catch (error) {
      refusal ??= explain(error, `send a SYN to ${formatEndpoint(to)}`);
    }
  }
  return refusal;
}

/** Throws, with the remedy, if this process may not send from `host`. It sends nothing. */
export function requireSendingFrom(host: string): void {
  try {
    withSocketAt({ host, port: 0 }, () => {});
  } catch (error) {
    throw explain(error, `bind a transparent socket to ${host}`);
  }
}

function withSocketAt(local: Endpoint, work: (fd: number) => void): void {
  const family = familyOf(local.host);
  const fd = openTcpSocket(ADDRESS_FAMILIES[family]);
  try {
    setSocketOption(fd, TRANSPARENT[family].level, TRANSPARENT[family].name, 1);
    // In repair mode a socket may bind a port that another has. The kernel still refuses to connect two to the same peer.
    setSocketOption(fd, TCP_REPAIR.level, TCP_REPAIR.name, local.port === 0 ? 0 : 1);
    bindSocket(fd, socketAddress(local));
    setSocketOption(fd, TCP_REPAIR.level, TCP_REPAIR.name, 0);
    work(fd);
  } finally {
    closeSync(fd);
  }
}

function socketAddress({ host, port }: Endpoint): Buffer {
  const family = familyOf(host);
  const address = Buffer.alloc(SOCKADDR[family].bytes);
  address.set(new Uint8Array(Uint16Array.of(ADDRESS_FAMILIES[family]).buffer));
  address.writeUInt16BE(port, SOCKADDR_PORT_AT);
  address.set(ipToBytes(host), SOCKADDR[family].ipAt);
  return address;
}

function explain(error: unknown, action: string): KernelError {
  return error instanceof KernelError ? error : new NetlinkError(codeOf(error) ?? "EIO").about(action);
}
