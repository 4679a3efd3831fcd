// The two timings that most of the proxy's benchmarks take: a start, and a change.
import { AT } from "../../lab/nodes/site.js";
import { sleep } from "../../lab/wait.js";
import { type Fleet, type ProxyName, wallClock } from "./fleet.js";

export const STARTS = 5;
export const CHANGES = 9;
/** This exceeds kube-proxy's minSyncPeriod, so that kube-proxy is never measured while it delays a sync. */
export const REST_MS = 1200;

/** The machine's speed drifts, so the proxies take turns. */
export async function timeStarts(fleet: Fleet, names: readonly ProxyName[]): Promise<Map<ProxyName, number[]>> {
  const times = new Map(names.map((name): [ProxyName, number[]] => [name, []]));
  for (let round = 0; round < STARTS; round++) {
    for (const [name, startMs] of times) {
      const running = await fleet.start(name);
      startMs.push(running.startMs);
      await running.stop();
    }
  }
  return times;
}

let changes = 0;

/**
 * Times an API write until it is answered, and until a pod's connection reaches the new endpoint. The count of endpoints
 * changes too.
 */
export async function timeChange(fleet: Fleet): Promise<{ writeMs: number; changeMs: number }> {
  const [at, count] = changes++ % 2 === 0 ? [AT.local, 4] : [AT.remote, 5];
  const ips = Array.from({ length: count }, (_, each) => at(each)[4]);
  await sleep(REST_MS);
  const reached = fleet.site.from.pod.firstReach(fleet.target(0), ips[0]?.slice(0, -2) ?? "", 2);
  const startedAt = wallClock();
  await fleet.setEndpoints(0, ips);
  const writeMs = wallClock() - startedAt;
  return { writeMs, changeMs: (await reached) - startedAt };
}

export async function timeChanges(
  fleet: Fleet,
  count: number = CHANGES,
): Promise<{ writeMs: number[]; changeMs: number[] }> {
  // A new cluster's Service already has the endpoints that every second change gives it, so the first is not counted.
  await timeChange(fleet);
  const all = [];
  while (all.length < count) all.push(await timeChange(fleet));
  return { writeMs: all.map(({ writeMs }) => writeMs), changeMs: all.map(({ changeMs }) => changeMs) };
}

export function inSeconds(times: readonly number[]): number[] {
  return times.map((ms) => ms / 1000);
}
