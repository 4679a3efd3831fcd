// Finds the user's balancer, or starts it.
import { closeSync, openSync, rmSync, statSync } from "node:fs";
import { parse } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { type BackgroundProcess, startSelf } from "../../kernel/children.js";
import { ask, type BalancerPlace, type ControlAnswer, type ControlRequest, fileOf } from "./control.js";

/** A balancer starts in a fraction of a second, but fifty kubectls may be competing with it for two cores. */
const START_TIMEOUT_MS = 30 * SECOND;
/** A plugin that holds the lock touches nothing for longer than this only if it was killed. Of two balancers, one gives way. */
const STALE_LOCK_MS = 5 * SECOND;
const POLL_MS = 10;
/** A plugin that waits for another's balancer must leave the cores to that. */
const FOLLOWER_POLL_MS = 100;

export async function askOrStart(place: BalancerPlace, request: ControlRequest): Promise<ControlAnswer> {
  const deadline = performance.now() + START_TIMEOUT_MS;
  const lock = fileOf(place, "lock");
  const log = fileOf(place, "log");
  let child: BackgroundProcess | undefined;
  try {
    for (; performance.now() < deadline; await sleep(child ? POLL_MS : FOLLOWER_POLL_MS)) {
      const answer = await ask(place, request);
      if (answer) return answer;
      if (child?.exitCode) throw new Error(`the balancer has failed to start; see ${log}`);
      // A balancer gives way to one that answers, and that one may have been on its way out.
      if (child ? child.exitCode === 0 : takeLock(lock)) child = start(place, log);
    }
    throw new Error(`the balancer on port ${place.port} does not answer; see ${log}`);
  } finally {
    if (child) rmSync(lock, { force: true });
  }
}

/** The lock only spares the machine fifty balancers, of which one would stay. */
function takeLock(lock: string): boolean {
  const ageMs = Date.now() - (statSync(lock, { throwIfNoEntry: false })?.mtimeMs ?? Date.now());
  if (Math.abs(ageMs) > STALE_LOCK_MS) rmSync(lock, { force: true });
  try {
    closeSync(openSync(lock, "wx"));
    return true;
  } catch (error) {
    if (codeOf(error) !== "EEXIST") throw error;
    return false;
  }
}

/** The balancer must hold none of the client's pipes, or the client would wait for it. */
function start({ id, port }: BalancerPlace, logPath: string): BackgroundProcess {
  const log = openSync(logPath, "w", 0o600);
  const child = startSelf(["on-demand-balancer", id, String(port)], ["ignore", log, log], parse(logPath).root);
  closeSync(log);
  return child;
}
