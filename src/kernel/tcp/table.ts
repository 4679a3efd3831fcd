// Reads the kernel's table of TCP sockets from /proc, which takes neither koffi nor a capability.
import { existsSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import type { Endpoint } from "../../base/address.js";
import type { Family } from "../../base/subnet.js";
import { ipToBytes, IS_LITTLE_ENDIAN } from "../netlink/bytes.js";

const PATHS: Readonly<Record<Family, string>> = { 4: "/proc/net/tcp", 6: "/proc/net/tcp6" };
const COLUMNS = { queues: 4, retransmissions: 6, uid: 7, probes: 8, inode: 9 };
const MAPPED_IPV4_PREFIX = IS_LITTLE_ENDIAN ? "0000000000000000FFFF0000" : "00000000000000000000FFFF";

export interface TcpTableRow {
  /** The peer has not acknowledged this many bytes. A FIN counts as one. */
  readonly unacknowledgedBytes: number;
  /** Both counts return to 0 when the peer answers. The probes are keepalives, or those of a closed window. */
  readonly retransmissions: number;
  readonly probes: number;
  readonly uid: number;
  /** The inode is 0 once no program has the socket open, and the uid then means nothing. */
  readonly inode: number;
}

export function hasTcpTable(): boolean {
  return existsSync(PATHS[4]);
}

/** A snapshot of this network namespace's TCP sockets. The kernel walks every socket of the machine to make one. */
export class TcpTable {
  private constructor(private readonly text: string) {}

  static async read(family: Family): Promise<TcpTable> {
    return new TcpTable(await readFile(PATHS[family], "latin1"));
  }

  /** Reads both families, since an IPv6 socket can connect to an IPv4 address. */
  static readAllNow(): TcpTable {
    const paths = Object.values(PATHS).filter((path) => existsSync(path));
    return new TcpTable(paths.map((path) => readFileSync(path, "latin1")).join(""));
  }

  find(local: Endpoint, remote: Endpoint): TcpTableRow | undefined {
    const start = ["", MAPPED_IPV4_PREFIX]
      .map((prefix) => this.text.indexOf(`: ${prefix}${toHex(local)} ${prefix}${toHex(remote)} `))
      .find((index) => index >= 0);
    if (start === undefined) return undefined;
    const columns = this.text.slice(start, this.text.indexOf("\n", start)).split(/ +/);
    const number = (column: number, radix: number): number => parseInt(columns[column] ?? "", radix);
    return {
      unacknowledgedBytes: number(COLUMNS.queues, 16),
      retransmissions: number(COLUMNS.retransmissions, 16),
      probes: number(COLUMNS.probes, 10),
      uid: number(COLUMNS.uid, 10),
      inode: number(COLUMNS.inode, 10),
    };
  }
}

/** The kernel prints an address as 32-bit words in the machine's byte order. */
function toHex({ host, port }: Endpoint): string {
  const bytes = IS_LITTLE_ENDIAN ? ipToBytes(host).swap32() : ipToBytes(host);
  return `${bytes.toString("hex")}:${port.toString(16).padStart(4, "0")}`.toUpperCase();
}
