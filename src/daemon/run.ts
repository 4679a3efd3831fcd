// What every long-running command shares: its log, and how it stops.
import { setTimeout as sleep } from "node:timers/promises";
import { destination, type DestinationStream, pino, stdTimeFunctions } from "pino";
import { HOUR } from "../base/time/clock.js";
import type { Log } from "./log.js";
import { paint } from "../cli/output.js";

/** A daemon exits within 2 s of SIGTERM, even if a disk hangs. */
const STOP_LIMIT_MS = 1900;
/** If nobody reads the log, lines past this are dropped, so that traffic never waits for it. */
const MAX_UNREAD_LOG_BYTES = 1024 * 1024;

export interface Daemon {
  start(): Promise<void>;
  stop(): Promise<void>;
}

/** One JSON object a line on stderr, or readable text if that is a terminal. */
export function createLog(): Log {
  const stream = destination({ fd: 2, sync: false, maxLength: MAX_UNREAD_LOG_BYTES }).on("error", () => {});
  const readable: DestinationStream = {
    write(line) {
      const { level, msg } = JSON.parse(line) as { level: string; msg: string };
      const time = new Date().toTimeString().slice(0, 8);
      stream.write(`${time} ${paint(level === "info" ? "green" : "yellow", level, process.stderr)} ${msg}\n`);
    },
  };
  const options = {
    base: null,
    timestamp: stdTimeFunctions.isoTime,
    formatters: { level: (level: string) => ({ level }) },
  };
  return pino(options, process.stderr.isTTY ? readable : stream);
}

/** Runs until SIGTERM or SIGINT, and then ends the process. */
export async function runDaemon(daemon: Daemon, log: Log): Promise<never> {
  const signalled = new Promise<string>((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  // Those who ran nginx here will send this, and by default it would end the process.
  process.on("SIGHUP", () =>
    log.info({}, "SIGHUP does nothing: the kubeconfig is followed anyway, and settings take a restart"),
  );

  // Our own timers never keep a process alive, and a daemon may have no port open and no apiserver in reach.
  setInterval(() => {}, HOUR);
  const signal = await Promise.race([signalled, daemon.start().then(() => signalled)]);
  log.info({ signal }, `stopping on ${signal}`);
  await Promise.race([daemon.stop(), sleep(STOP_LIMIT_MS)]);
  process.exit(0);
}
