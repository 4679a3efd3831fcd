// Measures how long clients are without the API through one fault, and whether a false alarm costs them a watch.
import type { Fault } from "../lab/cluster/apiserver.js";
import type { Cluster } from "../lab/cluster/cluster.js";
import { AFTERMATH_MS, FALSE_ALARMS } from "../lab/cluster/false-alarms.js";
import type { Host } from "../lab/network/host.js";
import { sleep } from "../lab/wait.js";
import type { Contender, Lineup } from "./contenders.js";
import { median, progress, spread } from "./report.js";

/** This outlasts client-go's own 45 s ping timeout, so that a proxy which never helps shows as such. */
export const GIVE_UP_MS = 70_000;
/** This is the longest that any proxy leaves between two checks of a replica in use. */
const CHECK_CYCLE_MS = 4600;

export type Outages = Map<string, number[]>;

/** Adds each contender's longest outage through one fault, in seconds, to `outages`. */
export async function measureOutages(
  { victim, contenders, stop }: Lineup<Omit<Contender, "proxy">>,
  fault: Fault,
  outages: Outages,
  path?: string,
): Promise<void> {
  const readers = contenders.map(({ name, client }) => ({ name, reader: client.startReading(path) }));
  // A random delay lets the fault fall anywhere in each proxy's cycle of checks.
  await sleep(500 + Math.random() * CHECK_CYCLE_MS);
  const repair = await victim.inflict(fault);
  await Promise.all(
    readers.map(async ({ name, reader }) => {
      await reader.recovers(GIVE_UP_MS);
      outages.set(name, [...(outages.get(name) ?? []), reader.stop() / 1000]);
    }),
  );
  await stop();
  await repair();
}

export function outageCell(seconds: readonly number[] = []): string {
  return median(seconds) >= GIVE_UP_MS / 1000 ? `over ${GIVE_UP_MS / 1000}` : spread(seconds, 1);
}

/** Returns a row for each false alarm, which says whether each contender's watch was dropped. */
export async function measureFalseAlarms(
  cluster: Cluster,
  node: Host,
  start: () => Promise<Lineup>,
): Promise<[string, ...number[]][]> {
  const rows: [string, ...number[]][] = [];
  for (const [alarm, raise] of Object.entries(FALSE_ALARMS)) {
    progress(alarm);
    const { victim, contenders, stop } = await start();
    const watches = await Promise.all(contenders.map(({ client }) => client.watch()));
    const readers = contenders.map(({ client }) => client.startReading());
    await sleep(1000);
    await raise({ cluster, replica: victim, node, proxies: contenders.map(({ proxy }) => proxy) });
    await sleep(AFTERMATH_MS);
    rows.push([alarm, ...watches.map(({ endedAt }) => Number(endedAt !== undefined))]);
    for (const reader of readers) reader.stop();
    await stop();
  }
  return rows;
}
