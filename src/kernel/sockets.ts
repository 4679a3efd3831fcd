// Lists other programs' TCP sockets.
import { FAMILIES } from "../base/subnet.js";
import { refusedTo } from "./errors.js";
import { listenersRequest, readSocket, type TcpSocket } from "./netlink/sock-diag.js";
import { withNetlink } from "./netlink/socket.js";
import { programsHolding } from "./processes.js";

export interface ListeningSocket {
  readonly port: number;
  /** The programs are those that have the socket open. Only root sees other users' programs. */
  readonly programs: readonly string[];
}

/** Lists the listening TCP sockets of this network namespace. */
export async function listListeningSockets(): Promise<ListeningSocket[]> {
  const sockets: TcpSocket[] = [];
  await withNetlink("sock_diag", async (netlink) => {
    for (const family of FAMILIES) {
      await netlink
        .dump(listenersRequest(family), (message) => sockets.push(readSocket(message)))
        .catch(refusedTo("list listening TCP sockets", { module: "tcp_diag" }));
    }
  });
  const programs = programsHolding(sockets.map(({ inode }) => inode));
  return sockets.map(({ port, inode }) => ({ port, programs: programs.get(inode) ?? [] }));
}
