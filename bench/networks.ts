import { Cluster } from "../lab/cluster/cluster.js";
import { SLOW_AND_LOSSY } from "../lab/network/slow-link.js";
import { LARGE_READ_PATH } from "../lab/peers/client-go.js";
import { KUBEMOOR, lineUp, TUNED } from "./contenders.js";
import { measureOutages, outageCell, type Outages } from "./outages.js";
import { median, progress, type Report } from "./report.js";

const RUNS = 5;

/** Measures failover on networks that are themselves at fault. */
export async function networks(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const near = await cluster.network.addHost("near", 21);
  const { host: far, link } = await cluster.network.addDistantHost("far", 22);
  link.set(SLOW_AND_LOSSY);

  const [slow, largePackets]: [Outages, Outages] = [new Map(), new Map()];
  for (let run = 1; run <= RUNS; run++) {
    progress(`bad networks, run ${run} of ${RUNS}`);
    await measureOutages(await lineUp(cluster, far, [TUNED]), "freeze", slow);
    await measureOutages(await lineUp(cluster, near, [TUNED]), "large packets lost", largePackets, LARGE_READ_PATH);
  }
  const row = (name: string, outages: Outages): string[] => [
    name,
    outageCell(outages.get(KUBEMOOR)),
    outageCell(outages.get(TUNED)),
  ];
  report.table("Longest gap between successful reads, in seconds", [
    ["", KUBEMOOR, TUNED],
    row("a freeze, on a slow and lossy link", slow),
    row("large packets are lost", largePackets),
  ]);
  report.atMost(
    "A freeze on a slow link: ratio to tuned HAProxy",
    median(slow.get(KUBEMOOR) ?? []) / median(slow.get(TUNED) ?? []),
    1,
  );
  report.atMost("Large packets are lost: worst trial, seconds", Math.max(...(largePackets.get(KUBEMOOR) ?? [NaN])), 10);
  await cluster.close();
}
