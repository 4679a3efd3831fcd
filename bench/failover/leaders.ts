// Freezes whichever replica a kube-scheduler uses, again and again, under proxies that remember the earlier times.
import { Cluster } from "../../lab/cluster/cluster.js";
import type { GoClient } from "../../lab/peers/go-client.js";
import { Leader, LEADER_USER } from "../../lab/peers/leader.js";
import { TUNED } from "../contenders.js";
import { progress, type Report, spread } from "../report.js";
import { addNodes, KUBE_PROXY, Lineup, OURS, type Way } from "./lineup.js";

const OUR_FREEZES = 10;
/** The peers remember nothing of a freeze, so more of them would only take longer. */
const PEER_FREEZES = 3;

export async function leaders(report: Report): Promise<void> {
  const cluster = await Cluster.start({ auditedUsers: [LEADER_USER] });
  const lineup = await Lineup.start(cluster, await addNodes(cluster, "near"), [TUNED, KUBE_PROXY], false);
  const rows = [];
  for (const way of lineup.ways) {
    const isOurs = OURS.includes(way.name);
    const freezes = isOurs ? OUR_FREEZES : PEER_FREEZES;
    progress(`${way.name}, ${freezes} freezes`);
    const { lost, gaps } = await freezeRepeatedly(cluster, lineup, way, freezes);
    rows.push([way.name, `${lost} of ${freezes}`, isOurs ? spread(gaps, 1) : "-"]);
    if (!isOurs) continue;
    const [first = NaN, ...later] = gaps;
    report.atMost(`${way.name}: worst of ${freezes} freezes, to the first`, Math.max(...later) / first, 1.5);
    report.atMost(`${way.name}: leaders lost`, lost, 0);
  }
  report.table("The replica in use freezes again and again", [["", "LEADERS LOST", "GAP IN WRITES, S"], ...rows]);
  await lineup.stop();
  await cluster.close();
}

/** The gaps are those of a client beside the scheduler. Under kubemoor, which gives a node one replica, both feel each freeze. */
async function freezeRepeatedly(
  cluster: Cluster,
  lineup: Lineup,
  { host, server }: Way,
  freezes: number,
): Promise<{ lost: number; gaps: number[] }> {
  let running: [Leader, GoClient] | undefined;
  let lost = 0;
  const gaps = [];
  for (let freeze = 0; freeze < freezes; freeze++) {
    running ??= await Promise.all([Leader.start(cluster, host, server), lineup.startClient(host, server)]);
    const [leader, client] = running;
    const from = performance.now();
    const hasSurvived = await leader.survivesFreeze();
    gaps.push(client.since(from).writeGapMs / 1000);
    if (hasSurvived) continue;
    lost++;
    await client.stop();
    running = undefined;
  }
  for (const { process } of running ?? []) await process.stop();
  return { lost, gaps };
}
