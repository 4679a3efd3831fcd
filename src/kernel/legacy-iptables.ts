// Looks into a table of iptables-legacy as its own tools do, for a container or a host that lacks them.
import { closeSync, existsSync, readFileSync } from "node:fs";
import type { Family } from "../base/subnet.js";
import { ADDRESS_FAMILIES, hostU32, IS_LITTLE_ENDIAN, viewOf } from "./netlink/bytes.js";
import { getSocketOption, openTcpSocket } from "./netlink/syscalls.js";

const TABLE_NAMES: Readonly<Record<Family, string>> = {
  4: "/proc/net/ip_tables_names",
  6: "/proc/net/ip6_tables_names",
};
const LEVELS: Readonly<Record<Family, number>> = { 4: 0, 6: 41 };
const IPT_SO_GET = { INFO: 64, ENTRIES: 65 };
/** `INFO` and `ENTRIES` hold offsets in ipt_getinfo and ipt_get_entries, which both start with the table's name. */
const INFO = { size: 80, end: 84 };
const ENTRIES = { size: 32, rules: 40 };

/** Asking for any other table would load its modules on a machine that has never used them. */
export function loadedLegacyTables(family: Family): string[] {
  return existsSync(TABLE_NAMES[family]) ? readFileSync(TABLE_NAMES[family], "utf8").split("\n").filter(Boolean) : [];
}

export function hasLegacyChain(family: Family, table: string, chain: string): boolean {
  if (!loadedLegacyTables(family).includes(table)) return false;
  const fd = openTcpSocket(ADDRESS_FAMILIES[family]);
  try {
    const info = Buffer.concat([Buffer.from(table)], INFO.end);
    getSocketOption(fd, LEVELS[family], IPT_SO_GET.INFO, info);
    const size = viewOf(info).getUint32(INFO.size, IS_LITTLE_ENDIAN);
    const entries = Buffer.concat([info.subarray(0, ENTRIES.size), hostU32(size)], ENTRIES.rules + size);
    getSocketOption(fd, LEVELS[family], IPT_SO_GET.ENTRIES, entries);
    // Each chain starts with an entry that holds its name.
    return entries.includes(`\0${chain}\0`);
  } finally {
    closeSync(fd);
  }
}
