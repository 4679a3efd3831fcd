import { oneTurnsSlow, rollingRestart } from "../lab/sim/scenarios.js";
import { progress, type Report } from "./report.js";

const NODES = 5000;
const SEED = 1;
const MINUTES = 30;
const PERIOD = 5;
const OVERLOADS = [0.7, 0.3].flatMap((keeps) => [0.05, 0.3, 1].map((pingLateness) => ({ keeps, pingLateness })));

export async function simulation(report: Report): Promise<void> {
  progress(`${NODES} nodes through a rolling restart`);
  const { justAfter, tenMinutesLater } = rollingRestart(NODES, SEED);
  const percent = (shares: readonly number[]): string[] => shares.map((share) => `${(100 * share).toFixed(0)}%`);
  report.table("Each replica's load after a rolling restart, where 100% is even", [
    ["just after", ...percent(justAfter)],
    ["10 minutes later", ...percent(tenMinutesLater)],
  ]);
  report.atMost(
    "Rolling restart: percent off an even share",
    100 * Math.max(...tenMinutesLater.map((share) => Math.abs(share - 1))),
    10,
  );

  const periods = Array.from({ length: MINUTES / PERIOD }, (_, index) => index * PERIOD);
  const rows = OVERLOADS.map(({ keeps, pingLateness }) => {
    const name = `One replica at ${100 * keeps}%, pings ${100 * pingLateness}% as late as reads`;
    progress(name);
    const minutes = oneTurnsSlow(NODES, SEED, { keeps, pingLateness }, MINUTES);
    const resets = periods.map((start) =>
      minutes.slice(start, start + PERIOD).reduce((sum, minute) => sum + minute.resets, 0),
    );
    report.atMost(
      `${name}: last ${PERIOD} minutes' resets, as percent of the first`,
      (100 * (resets.at(-1) ?? NaN)) / (resets[0] ?? NaN),
      2,
    );
    const latencies = minutes.at(-1)?.latencyMs.map((ms) => (ms / 1000).toFixed(1)) ?? [];
    return [`${100 * keeps}%`, `${100 * pingLateness}%`, ...resets.map(String), latencies.join(" / ")];
  });
  report.table("Resets after one replica turns slow, by minute", [
    ["IT KEEPS", "PINGS' DELAY", ...periods.map((start) => `${start}-${start + PERIOD}`), "FINAL LATENCIES, S"],
    ...rows,
  ]);
}
