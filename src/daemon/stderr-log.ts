import { destination, type DestinationStream, pino, stdTimeFunctions } from "pino";
import { paint } from "../base/colour.js";
import type { Log } from "./log.js";

/** If nobody reads the log, lines past this are dropped, so that traffic never waits for it. */
const MAX_UNREAD_LOG_BYTES = 1024 * 1024;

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
