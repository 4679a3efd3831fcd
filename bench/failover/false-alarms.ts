// Counts the connections that each contender ends for a fault that passes by itself, or that every replica shares.
import { Cluster } from "../../lab/cluster/cluster.js";
import { AFTERMATH_MS, FALSE_ALARMS } from "../../lab/cluster/false-alarms.js";
import { PEERS } from "../../lab/peers/load-balancers.js";
import { sleep } from "../../lab/wait.js";
import { progress, type Report } from "../report.js";
import { addNodes, type Contender, IN_POD, Lineup, type Nodes, OURS } from "./lineup.js";

/** The balancers have measured a few round trips by then. */
const SETTLE_MS = 1000;
const NAMES = [...OURS, ...PEERS];

export async function falseAlarms(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const nodes = await addNodes(cluster, "near");
  const rows = [];
  let endedByUs = 0;
  for (const [alarm, raise] of Object.entries(FALSE_ALARMS)) {
    progress(alarm);
    const ended = new Map<string, number>();
    // An alarm is raised for one node at a time.
    for (const node of [nodes.listener, nodes.clusterIp.node]) {
      const { lineup, contenders } = await lineUp(cluster, nodes, node === nodes.clusterIp.node);
      const from = performance.now();
      await raise({ cluster, node, replica: lineup.victim, proxies: contenders.map(({ proxy }) => proxy) });
      await sleep(AFTERMATH_MS);
      for (const { name, client } of contenders) ended.set(name, client.since(from).endedConnections.length);
      await lineup.stop();
    }
    rows.push([alarm, ...NAMES.map((name) => String(ended.get(name)))]);
    for (const name of OURS) endedByUs += ended.get(name) ?? NaN;
  }
  await cluster.close();
  report.table("Connections ended by a false alarm", [["", ...NAMES], ...rows]);
  report.atMost("Connections ended by false alarms", endedByUs, 0);
}

async function lineUp(
  cluster: Cluster,
  nodes: Nodes,
  isPodNode: boolean,
): Promise<{ lineup: Lineup; contenders: Contender[] }> {
  const lineup = await Lineup.start(cluster, nodes, isPodNode ? [] : PEERS, false);
  const contenders = (await lineup.connect()).filter(({ name }) => (name === IN_POD) === isPodNode);
  await sleep(SETTLE_MS);
  return (await lineup.stopIfStrayed(contenders)) ? lineUp(cluster, nodes, isPodNode) : { lineup, contenders };
}
