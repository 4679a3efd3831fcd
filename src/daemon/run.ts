import { setTimeout as sleep } from "node:timers/promises";
import { HOUR } from "../base/time/clock.js";
import type { Log } from "./log.js";

/** A daemon exits within 2 s of SIGTERM, even if a disk hangs. */
const STOP_LIMIT_MS = 1900;

export interface Daemon {
  start(): Promise<void>;
  stop(): Promise<void>;
}

/** Runs until SIGTERM or SIGINT, and then ends the process. */
export async function runDaemon(daemon: Daemon, log: Log): Promise<never> {
  const signalled = new Promise<string>((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  // Operators who ran nginx here will send SIGHUP, and by default it would end the process.
  process.on("SIGHUP", () =>
    log.info(
      {},
      "SIGHUP is ignored: changes to the kubeconfig are picked up without it, and changed settings need a restart",
    ),
  );

  // Our own timers never keep a process alive, and a daemon may have no port open and no apiserver in reach.
  setInterval(() => {}, HOUR);
  const signal = await Promise.race([signalled, daemon.start().then(() => signalled)]);
  log.info({ signal }, `stopping on ${signal}`);
  await Promise.race([daemon.stop(), sleep(STOP_LIMIT_MS)]);
  process.exit(0);
}
