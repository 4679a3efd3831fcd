// Finds out who owns the other end of a connection from this machine. Only a tracer may list another process's sockets, so the
// evidence is the socket's user and cgroup. It is all synchronous: a flood then waits in the kernel's backlog, and not in ours.
import type { Endpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { SECOND, systemClock, Timer } from "../../base/time/clock.js";
import { hasKernelReason } from "../errors.js";
import { type CgroupMembers, Cgroups } from "./cgroups.js";
import { lookUpSocket, type SocketOrigin } from "./lookup.js";
import { hasTcpTable, TcpTable } from "./table.js";

/** One reading of the table serves a whole backlog. It is kept no longer than this, since ports are used again. */
const TABLE_MAX_AGE_MS = 2 * SECOND;

export type SocketOwner =
  /** The socket is another user's, on another machine, or closed. */
  | { readonly kind: "not root" }
  | ({ readonly kind: "root" } & CgroupMembers)
  /** The socket may be root's, and nothing more is known. */
  | { readonly kind: "unknown"; readonly why: string };

export class SocketOwners {
  private readonly cgroups = new Cgroups();
  private table: TcpTable | undefined;
  private readonly tableExpiry = new Timer(systemClock);
  /** Looking for koffi again at each connection would be too slow for a flood. */
  private unsupported: string | undefined;

  of(local: Endpoint, remote: Endpoint): SocketOwner {
    if (this.unsupported) return this.byUser(local, remote, this.unsupported);
    let socket: SocketOrigin;
    try {
      socket = lookUpSocket(local, remote);
    } catch (error) {
      if (hasKernelReason(error, "unsupported")) this.unsupported = messageOf(error);
      return this.byUser(local, remote, messageOf(error));
    }
    if (!isRoots(socket)) return { kind: "not root" };
    if (socket.cgroupId === undefined) return { kind: "unknown", why: "this kernel does not name a socket's cgroup" };
    try {
      return { kind: "root", ...this.cgroups.membersOf(socket.cgroupId) };
    } catch (error) {
      return { kind: "unknown", why: messageOf(error) };
    }
  }

  private byUser(local: Endpoint, remote: Endpoint, why: string): SocketOwner {
    return this.mayBeRoot(local, remote) ? { kind: "unknown", why } : { kind: "not root" };
  }

  /** The table is slower than sock_diag and names no cgroup, but it needs no koffi. */
  private mayBeRoot(local: Endpoint, remote: Endpoint): boolean {
    if (!hasTcpTable()) return true;
    try {
      const row = this.table?.find(local, remote) ?? this.readTable().find(local, remote);
      return row !== undefined && isRoots(row);
    } catch {
      // Reading takes a file descriptor, and a doubt must not count against the kubelet.
      return true;
    }
  }

  private readTable(): TcpTable {
    this.table = TcpTable.readAllNow();
    this.tableExpiry.set(TABLE_MAX_AGE_MS, () => (this.table = undefined));
    return this.table;
  }
}

function isRoots({ uid, inode }: Pick<SocketOrigin, "uid" | "inode">): boolean {
  return uid === 0 && inode !== 0;
}
