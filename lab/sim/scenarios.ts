import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { Fleet } from "./fleet.js";
import { COST } from "./server.js";

export interface RollingRestart {
  /** Each replica's load, where 1 is an even share. */
  readonly justAfter: readonly number[];
  readonly tenMinutesLater: readonly number[];
  readonly resets: number;
}

/** Each replica in turn is away for 20 s, and the next goes 20 s after it is back. */
export function rollingRestart(nodes: number, seed: number): RollingRestart {
  const fleet = new Fleet({ nodes, seed });
  fleet.clock.advance(30 * SECOND);
  for (const server of fleet.servers) {
    for (const condition of ["crashed", "up"] as const) {
      server.become(condition);
      fleet.clock.advance(condition === "up" && server === fleet.servers.at(-1) ? 0 : 20 * SECOND);
    }
  }
  const justAfter = fleet.shares();
  fleet.clock.advance(10 * MINUTE);
  return { justAfter, tenMinutesLater: fleet.shares(), resets: fleet.resets.length };
}

export interface Minute {
  readonly resets: number;
  readonly probesPerNodePerSecond: number;
  /** Each replica's, at the end of the minute. */
  readonly latencyMs: readonly number[];
}

export interface Overload {
  /** One replica keeps only this share of its capacity, for good. */
  readonly keeps: number;
  /** Every replica answers pings and /readyz after this share of the time that a request queues. */
  readonly pingLateness: number;
}

/** Replicas run at 80% of their capacity until the overload begins. */
export function oneTurnsSlow(
  nodes: number,
  seed: number,
  { keeps, pingLateness }: Overload,
  minutes: number,
): Minute[] {
  const fleet = new Fleet({ nodes, seed });
  for (const server of fleet.servers) server.pingLateness = pingLateness;
  fleet.clock.advance(30 * SECOND);
  const demand = fleet.servers.reduce(
    (sum, { connections }) => sum + connections.size * COST.perConnectionPerSecond,
    0,
  );
  for (const server of fleet.servers) server.capacity = demand / fleet.servers.length / 0.8;
  fleet.clock.advance(30 * SECOND);
  for (const server of fleet.servers.slice(0, 1)) server.capacity *= keeps;

  const probes = (): number => fleet.servers.reduce((sum, server) => sum + server.probes, 0);
  return Array.from({ length: minutes }, () => {
    const [resetsBefore, probesBefore] = [fleet.resets.length, probes()];
    fleet.clock.advance(MINUTE);
    return {
      resets: fleet.resets.length - resetsBefore,
      probesPerNodePerSecond: (probes() - probesBefore) / nodes / 60,
      latencyMs: fleet.servers.map(({ latencyMs }) => latencyMs),
    };
  });
}
