import { once } from "node:events";
import { existsSync } from "node:fs";
import { readdir, realpath, rename, rm, rmdir, stat } from "node:fs/promises";
import { connect } from "node:net";
import { homedir } from "node:os";
import { basename, dirname } from "node:path";
import { readingOf } from "../api/reading.js";
import { addressesOf } from "../base/dns.js";
import { codeOf, describeSystemError } from "../base/errors.js";
import { readText, readTextIfExists, removeTemporaries, replaceFile } from "../base/files.js";
import { SECOND } from "../base/time/clock.js";
import { observeDaemon } from "../daemon/admin-client.js";
import { issueServingCertificate } from "../kernel/kubeadm.js";
import { listLinks } from "../kernel/links.js";
import { deleteTable, withNftables } from "../kernel/nftables/client.js";
import { findProgram } from "../kernel/processes.js";
import { listListeningSockets } from "../kernel/sockets.js";
import * as systemd from "../kernel/systemd/systemctl.js";
import type { Host } from "./host.js";

/** Six lines hold a daemon's own error, and systemd's lines about it. */
const JOURNAL_LINES = 6;
/** The address is on this link, so this allows for one lost SYN. */
const CONNECT_TIMEOUT_MS = 2 * SECOND;

export const THIS_HOST: Host = {
  isRoot: process.getuid?.() === 0,
  hasSystemd: systemd.hasSystemd(),
  async homes() {
    const { SUDO_USER: user, SUDO_HOME: home } = process.env;
    if (!user || home) return { own: homedir(), caller: home };
    const accounts = (await readTextIfExists("/etc/passwd"))?.split("\n").map((line) => line.split(":"));
    return { own: homedir(), caller: accounts?.find(([name]) => name === user)?.[5] ?? `/home/${user}` };
  },

  async read(path) {
    const stats = await stat(path).catch(codeOf);
    if (stats === "ENOENT" || (typeof stats === "object" && !stats.isFile())) return undefined;
    const changedAt = typeof stats === "object" ? stats.mtimeMs : 0;
    return readingOf(readText(path).then(async (text) => ({ text, changedAt, realPath: await realpath(path) })));
  },
  list: (folder) =>
    readdir(folder).then(
      (names) => ({ value: names.sort() }),
      (error: unknown) =>
        codeOf(error) === "ENOENT" ? undefined : { unknown: `cannot list ${folder}: ${describeSystemError(error)}` },
    ),
  replace: replaceFile,
  async remove(path) {
    const folder = dirname(path);
    if (!existsSync(folder)) return;
    await rm(path, { force: true });
    await removeTemporaries(path);
    if (basename(folder).startsWith("kubemoor") && (await readdir(folder)).length === 0) await rmdir(folder);
  },
  rename,

  unit: systemd.readUnit,
  isShuttingDown: systemd.isShuttingDown,
  systemctl: systemd.systemctl,
  endOfJournal: (unit) => systemd.readJournal(unit, JOURNAL_LINES, "cat"),
  startOncePortIsFree: systemd.startOncePortIsFree,
  stopAndCopy: systemd.stopAndCopy,
  isInstalled: systemd.hasProgram,
  programs: findProgram,
  stopProgram: (pid) => void process.kill(pid, "SIGTERM"),
  daemon: observeDaemon,
  issueCertificate: issueServingCertificate,

  tables: () => withNftables((client) => client.listTables()),
  deleteTable,
  links: listLinks,
  sockets: listListeningSockets,
  resolve: addressesOf,
  async dial(endpoint) {
    const socket = connect({ ...endpoint, signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
    return once(socket, "connect")
      .then(
        () => "accepted" as const,
        (error: unknown) => (codeOf(error) === "ECONNREFUSED" ? "refused" : "silent"),
      )
      .finally(() => socket.destroy());
  },
};
