import { type Fault, FAULTS } from "../lab/cluster/apiserver.js";
import { Cluster } from "../lab/cluster/cluster.js";
import { AFTERMATH_MS, FALSE_ALARMS } from "../lab/cluster/false-alarms.js";
import type { Host } from "../lab/network/host.js";
import { PEERS } from "../lab/peers/load-balancers.js";
import { sleep } from "../lab/wait.js";
import { type Lineup, KUBEMOOR, lineUp, TUNED } from "./contenders.js";
import { median, progress, type Report, spread } from "./report.js";

const RUNS = 5;
/** This outlasts client-go's own 45 s ping timeout, so that a proxy which never helps shows as such. */
export const GIVE_UP_MS = 70_000;
/** Reads are 100 ms apart, so outages that differ by one read are level. */
const ONE_READ_S = 0.11;

export type Outages = Map<string, number[]>;

/** Adds each contender's longest outage through one fault, in seconds, to `outages`. */
export async function measureOutages(
  { victim, contenders, stop }: Lineup,
  fault: Fault,
  outages: Outages,
): Promise<void> {
  const readers = contenders.map(({ name, client }) => ({ name, reader: client.startReading() }));
  // A random delay lets the fault fall anywhere in each proxy's cycle of checks.
  await sleep(500 + Math.random() * 2500);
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

export async function failover(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const node = await cluster.network.addHost("node", 21);
  const names = [KUBEMOOR, ...PEERS];

  const rows = [];
  for (const fault of FAULTS) {
    const outages: Outages = new Map();
    for (let run = 1; run <= RUNS; run++) {
      progress(`${fault}, run ${run} of ${RUNS}`);
      // The untuned peers can take over a minute, so they run once.
      await measureOutages(await lineUp(cluster, node, run === 1 ? PEERS : [TUNED]), fault, outages);
    }
    rows.push([fault, ...names.map((name) => outageCell(outages.get(name)))]);
    const [ours, theirs] = [median(outages.get(KUBEMOOR) ?? []), median(outages.get(TUNED) ?? [])];
    if (fault === "crash" || fault === "stop")
      report.atMost(`Outage, ${fault}: seconds more than tuned HAProxy`, ours - theirs, ONE_READ_S);
    else report.atMost(`Outage, ${fault}: ratio to tuned HAProxy`, ours / theirs, fault === "unplug" ? 0.6 : 1);
  }
  report.table("Longest gap between successful reads, in seconds", [["", ...names], ...rows]);

  const alarms = await measureFalseAlarms(cluster, node, () => lineUp(cluster, node, PEERS));
  report.table("Watches dropped by a false alarm, of one", [["", ...names], ...alarms.map((row) => row.map(String))]);
  report.atMost(
    "Watches dropped by false alarms",
    alarms.reduce((sum, [, ours = 0]) => sum + ours, 0),
    0,
  );
  await cluster.close();
}
