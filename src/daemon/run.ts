import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../base/errors.js";
import { HOUR, MINUTE, systemClock, Timer } from "../base/time/clock.js";
import type { Log } from "./log.js";
import { AFFECTS_TRAFFIC, type Problems } from "./problems.js";

/** A daemon exits within 3 s of SIGTERM, even if a disk hangs. */
const STOP_LIMIT_MS = 2900;
/** A periodic task that fails is tried every second, so after this long without a failure it has recovered. */
const RECOVERED_AFTER_MS = MINUTE;

export interface Daemon {
  readonly problems: Problems;
  start(): Promise<void>;
  stop(): Promise<void>;
}

/** Runs until SIGTERM or SIGINT, and then ends the process. */
export async function runDaemon(daemon: Daemon, log: Log, onStarted: () => void): Promise<never> {
  const signalled = new Promise<string>((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  // Operators who ran nginx here will send SIGHUP, and by default it would end the process.
  process.on("SIGHUP", () =>
    log.info(
      {},
      "SIGHUP is ignored: changes to the kubeconfig are picked up without it, and changed settings need a restart",
    ),
  );

  surviveRejections(daemon.problems, log);

  // Our own timers never keep a process alive, and a daemon may have no port open and no apiserver in reach.
  setInterval(() => {}, HOUR);
  const signal = await Promise.race([
    signalled,
    daemon
      .start()
      .then(onStarted)
      .then(() => signalled),
  ]);
  log.info({ signal }, `stopping on ${signal}`);
  await Promise.race([daemon.stop(), sleep(STOP_LIMIT_MS)]);
  process.exit(0);
}

/** Node would end the process, and with it every connection, for the failure of one background task. */
function surviveRejections(problems: Problems, log: Log): void {
  const recovery = new Timer(systemClock);
  let isFailing = false;
  process.on("unhandledRejection", (error) => {
    if (!isFailing)
      log.warn({ stack: error instanceof Error ? error.stack : undefined }, "a background task has failed");
    isFailing = true;
    const advice = "this is a bug, so please report it with the log, and restart the daemon if it lasts";
    problems.set("background task", `a background task has failed: ${messageOf(error)}; ${advice}`, AFFECTS_TRAFFIC);
    recovery.set(RECOVERED_AFTER_MS, () => {
      isFailing = false;
      problems.set("background task", undefined);
    });
  });
}
