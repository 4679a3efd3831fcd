// Runs one trial of one case: it lines the contenders up, strikes their replica, and reports what each client felt.
import type { Apiserver } from "../../lab/cluster/apiserver.js";
import type { Cluster } from "../../lab/cluster/cluster.js";
import { killReplica } from "../../lab/cluster/kill-replica.js";
import { type GoClient, TIRELESS_WRITERS } from "../../lab/peers/go-client.js";
import { sleep } from "../../lab/wait.js";
import { TUNED } from "../contenders.js";
import { GIVE_UP_MS, untilRandomMoment } from "../outages.js";
import { progress } from "../report.js";
import type { Case, Outcome } from "./cases.js";
import { type Contender, Lineup, type Nodes, OURS, type Rival } from "./lineup.js";

/** A replica that is told to stop still serves for a moment, so successes before this time show no recovery. */
const ONSET_MS = 1500;
/** A trial that is lost by more than this is rare, and cannot be had again on demand, so its log is shown. */
const LOST_BY_S = 0.5;

/** Resolves to each contender's outcome, by its name. The trials of a case vary with `trial`, which counts from 0. */
export async function runTrial(
  cluster: Cluster,
  nodes: Nodes,
  rivals: readonly Rival[],
  each: Case,
  trial: number,
): Promise<Map<string, Outcome>> {
  const { fault, struck = 1, isLeader, returnAfterMs, readPath, giveUpMs = GIVE_UP_MS } = each;
  const lineup = await Lineup.start(cluster, nodes, rivals, trial % 2 === 1);
  const { victim } = lineup;
  const others = cluster.replicas.filter((replica) => replica !== victim);
  await (isLeader && victim.etcd ? cluster.etcd.moveLeaderTo(victim.etcd) : cluster.etcd.moveLeaderOff(victim.etcd));

  // Every reflector follows a witness, so that a silent watch is told apart from writes that fail.
  const startWitness = ({ address }: Apiserver): Promise<GoClient> =>
    lineup.startClient(cluster.network.hub, address, { writers: TIRELESS_WRITERS });
  const survivors = others.slice(struck - 1);
  // Only after an election may one survivor serve sooner than another.
  const witnesses = await Promise.all((isLeader ? survivors : survivors.slice(0, 1)).map(startWitness));
  const contenders = await lineup.connect({ readPath, watches: witnesses[0] });

  await untilRandomMoment();
  if (await lineup.stopIfStrayed(contenders)) return runTrial(cluster, nodes, rivals, each, trial);
  let from = performance.now();
  const repairs = await Promise.all([
    victim.inflict(fault),
    ...others.slice(0, struck - 1).map((replica) => (returnAfterMs ? killReplica(replica) : replica.inflict(fault))),
  ]);
  if (returnAfterMs) {
    await sleep(returnAfterMs);
    from = performance.now();
  }
  const returning = returnAfterMs ? repairs.pop()?.() : undefined;
  // A member that is shutting down feeds its apiserver's watches until it exits.
  await Promise.all([sleep(ONSET_MS), fault === "shutdown" ? victim.etcd?.process.exited : undefined]);
  await Promise.all(contenders.map(({ client }) => client.recovers(giveUpMs)));

  const survivorMs = Math.min(...witnesses.map((witness) => witness.since(from).writeGapMs));
  const seconds = (ms: number): number => (ms >= giveUpMs ? Infinity : ms / 1000);
  const outcomeOf = (client: GoClient): Outcome => {
    const felt = client.since(from);
    return {
      writeGapS: seconds(felt.writeGapMs),
      readGapS: seconds(felt.readGapMs),
      watchSilenceS: seconds(felt.watchSilenceMs),
      failedWrites: felt.failedWrites.length,
      fullLists: felt.fullLists,
      survivorS: seconds(survivorMs),
    };
  };
  const outcomes = new Map(contenders.map(({ name, client }) => [name, outcomeOf(client)]));
  showLogsOfLosers(contenders, outcomes);
  await lineup.stop();
  await Promise.all([returning, ...repairs.map((repair) => repair())]);
  return outcomes;
}

function showLogsOfLosers(contenders: readonly Contender[], outcomes: ReadonlyMap<string, Outcome>): void {
  const gapS = (name: string): number => outcomes.get(name)?.writeGapS ?? NaN;
  for (const { name, proxy } of contenders)
    if (OURS.includes(name) && gapS(name) > gapS(TUNED) + LOST_BY_S)
      progress(`${name} was slower than the peer. Its log:\n${proxy.stderr}`);
}
