import { type DestinationStream, pino, stdTimeFunctions } from "pino";
import { paint } from "../base/colour.js";
import { countOf } from "../base/text.js";
import type { Log } from "./log.js";

/** If nobody reads the log, lines past this are dropped, so that traffic never waits for it. */
const MAX_UNREAD_LOG_BYTES = 1024 * 1024;

/** One JSON object a line on stderr, or readable text if that is a terminal. */
export function createLog(): Log {
  const { stderr } = process;
  let dropped = 0;
  // pino's own destination retries a failed write at exit for as long as it fails, so the daemon would never end.
  const destination: DestinationStream = {
    write(line) {
      if (stderr.writableLength > MAX_UNREAD_LOG_BYTES) return void dropped++;
      stderr.write(stderr.isTTY ? readable(line) : line);
    },
  };
  const options = {
    base: null,
    timestamp: stdTimeFunctions.isoTime,
    formatters: { level: (level: string) => ({ level }) },
  };
  const log = pino(options, destination);
  stderr.on("drain", () => {
    if (dropped > 0)
      log.warn({ dropped }, `dropped ${countOf(dropped, "line")} of this log, since nothing was reading it`);
    dropped = 0;
  });
  return log;
}

function readable(line: string): string {
  const { level, msg } = JSON.parse(line) as { level: string; msg: string };
  const time = new Date().toTimeString().slice(0, 8);
  return `${time} ${paint(level === "info" ? "green" : "yellow", level, process.stderr)} ${msg}\n`;
}
