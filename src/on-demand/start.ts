// Finds the user's balancer, or starts it.
import { closeSync, mkdirSync, openSync, rmSync, statSync } from "node:fs";
import { join, parse } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import { type BackgroundProcess, startSelf } from "../kernel/children.js";
import {
  ask,
  type BalancerPlace,
  type ControlAnswer,
  type ControlRequest,
  EXIT_PORT_TAKEN,
  folderOf,
} from "./control.js";

/** A balancer starts in a fraction of a second, but fifty kubectls may be competing with it for two cores. */
const START_TIMEOUT_MS = 30 * SECOND;
/** A plugin that holds the lock touches nothing for longer than this only if it was killed. Two balancers merely race for the port. */
const STALE_LOCK_MS = 5 * SECOND;
/** The port may belong to a balancer of ours that is just starting or exiting. That is over within this time. */
const HANDOVER_MS = SECOND;
const [POLL_MS, FOLLOWER_POLL_MS] = [10, 100];

export class PortTakenError extends Error {}

export async function askOrStart(place: BalancerPlace, request: ControlRequest): Promise<ControlAnswer> {
  const [folder, deadline] = [folderOf(place), performance.now() + START_TIMEOUT_MS];
  const [lock, log] = [join(folder, "starting"), join(folder, "balancer.log")];
  let child: BackgroundProcess | undefined;
  let isSecondTry = false;
  try {
    for (; performance.now() < deadline; await sleep(child ? POLL_MS : FOLLOWER_POLL_MS)) {
      const answer = await ask(place, request);
      if (answer) return answer;
      if (!child && takeLock(folder, lock)) child = start(place, log);
      if (!child || child.exitCode === null) continue;
      if (child.exitCode !== EXIT_PORT_TAKEN) throw new Error(`the balancer has failed to start; see ${log}`);
      if (isSecondTry) throw new PortTakenError(`another program has port ${place.port}`);
      await sleep(HANDOVER_MS);
      [child, isSecondTry] = [start(place, log), true];
    }
    throw new Error(`the balancer on port ${place.port} does not answer; see ${log}`);
  } finally {
    if (child) rmSync(lock, { force: true });
  }
}

/** The lock only spares the machine fifty balancers, of which one would stay. */
function takeLock(folder: string, lock: string): boolean {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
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

/** It must hold none of the client's pipes, or the client would wait for it. */
function start({ id, port }: BalancerPlace, logPath: string): BackgroundProcess {
  const log = openSync(logPath, "w", 0o600);
  const child = startSelf(["on-demand-balancer", id, String(port)], ["ignore", log, log], parse(logPath).root);
  closeSync(log);
  return child;
}
