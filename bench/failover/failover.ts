// Measures what a client-go program feels when its replica fails: on the listener, in a pod, and behind each peer.
import { Cluster } from "../../lab/cluster/cluster.js";
import { TUNED } from "../contenders.js";
import { GIVE_UP_MS } from "../outages.js";
import { median, progress, type Report, spread } from "../report.js";
import { type Case, CASES, type Outcome } from "./cases.js";
import { falseAlarms } from "./false-alarms.js";
import { addNodes, KUBE_PROXY, OURS, type Rival } from "./lineup.js";
import { runTrial } from "./trial.js";

const FALSE_ALARMS = "false-alarms";
export const CASE_NAMES = [FALSE_ALARMS, ...CASES.map(({ name }) => name)];

const ALL_RIVALS: readonly Rival[] = [TUNED, "HAProxy", "nginx", KUBE_PROXY];
const COLUMNS = [...OURS, ...ALL_RIVALS];
const TABLES: readonly (readonly [title: string, field: keyof Outcome, digits: number])[] = [
  ["Longest gap in writes, in seconds", "writeGapS", 1],
  ["Longest gap in reads, in seconds", "readGapS", 1],
  ["A watch's longest silence, in seconds", "watchSilenceS", 1],
  ["Failed writes", "failedWrites", 0],
  ["Full lists", "fullLists", 0],
];

export interface Selection {
  /** The default is every case. */
  readonly cases: readonly string[] | undefined;
  /** This replaces each case's own number, and leaves out every peer but the tuned HAProxy. */
  readonly trials: number | undefined;
}

/** Each trial gives the outcome of each contender in it, by name. */
type Trials = readonly ReadonlyMap<string, Outcome>[];

export async function failover(report: Report, { cases = CASE_NAMES, trials }: Selection): Promise<void> {
  if (cases.includes(FALSE_ALARMS)) await falseAlarms(report);
  const results = new Map<Case, Trials>();
  for (const each of CASES.filter(({ name }) => cases.includes(name))) results.set(each, await runCase(each, trials));
  if (results.size > 0) printTables(results, report);
  for (const [each, itsTrials] of results) checkTargets(each, itsTrials, report);
}

async function runCase(each: Case, chosenCount: number | undefined): Promise<Trials> {
  const cluster = await Cluster.start(each.cluster);
  const nodes = await addNodes(cluster, each.isBehindSlowLink ? "far" : "near");
  const count = chosenCount ?? each.trials;
  const trials = [];
  for (let trial = 0; trial < count; trial++) {
    const isForChart = each.chartLabel && trial === 0 && chosenCount === undefined;
    const outcomes = await runTrial(cluster, nodes, isForChart ? ALL_RIVALS : [TUNED], each, trial);
    trials.push(outcomes);
    const gaps = Array.from(outcomes, ([name, outcome]) => `${name} ${cell(each, [outcome], "writeGapS", 1)} s`);
    progress(`${each.name}, trial ${trial + 1} of ${count}: ${gaps.join("; ")}`);
  }
  await cluster.close();
  return trials;
}

function printTables(results: ReadonlyMap<Case, Trials>, report: Report): void {
  for (const [title, field, digits] of TABLES) {
    const rows = Array.from(results, ([each, trials]) => [
      each.name,
      ...COLUMNS.map((name) => cell(each, outcomesOf(name, trials), field, digits)),
    ]);
    report.table(title, [["Case", ...COLUMNS], ...rows]);
  }
  const elections = [...results].filter(([{ isLeader, returnAfterMs }]) => isLeader || returnAfterMs);
  const rows = elections.map(([each, trials]) => [each.name, cell(each, outcomesOf(TUNED, trials), "survivorS", 1)]);
  if (rows.length > 0) report.table("Until a survivor accepts a write", [["Case", "Seconds"], ...rows]);
}

function checkTargets({ name, targets }: Case, trials: Trials, report: Report): void {
  for (const ours of OURS)
    for (const { what, atMost, measure } of targets)
      report.atMost(`${name}, ${ours}: ${what}`, measure(outcomesOf(ours, trials), outcomesOf(TUNED, trials)), atMost);
}

function outcomesOf(name: string, trials: Trials): Outcome[] {
  return trials.flatMap((outcomes) => outcomes.get(name) ?? []);
}

function cell(
  { giveUpMs = GIVE_UP_MS }: Case,
  outcomes: readonly Outcome[],
  field: keyof Outcome,
  digits: number,
): string {
  const values = outcomes.map((outcome) => outcome[field]);
  if (values.length === 0) return "-";
  const endless = `over ${giveUpMs / 1000}`;
  return median(values) === Infinity ? endless : spread(values, digits).replace("Infinity", endless);
}
