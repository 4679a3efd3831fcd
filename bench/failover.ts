import { type Fault, FAULTS } from "../lab/cluster/apiserver.js";
import { Cluster } from "../lab/cluster/cluster.js";
import { PEERS } from "../lab/peers/load-balancers.js";
import { KUBEMOOR, lineUp, TUNED } from "./contenders.js";
import { measureFalseAlarms, measureOutages, outageCell, type Outages } from "./outages.js";
import { median, progress, type Report } from "./report.js";

const RUNS = 7;
/** Reads are 100 ms apart, so outages that differ by one read are level. */
const ONE_READ_S = 0.11;
const RATIOS: Partial<Record<Fault, number>> = { unplug: 0.4, freeze: 0.6, "etcd partition": 0.6 };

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
    const ratio = RATIOS[fault];
    if (ratio) report.atMost(`Outage, ${fault}: ratio to tuned HAProxy`, ours / theirs, ratio);
    else report.atMost(`Outage, ${fault}: seconds more than tuned HAProxy`, ours - theirs, ONE_READ_S);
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
