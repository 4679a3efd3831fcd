import fc from "fast-check";
import { Fleet } from "../../lab/sim/fleet.js";
import type { SimServer } from "../../lab/sim/server.js";
import { MINUTE, SECOND } from "../../src/base/time/clock.js";
import { SEEDED } from "./scratch.js";

/** One settled node whose clients only watch. */
export function settledNode(seed = 1, replicas = 3, prepare = (_server: SimServer): unknown => undefined) {
  const fleet = new Fleet({ nodes: 1, seed, replicas, idle: true });
  fleet.servers.forEach(prepare);
  fleet.clock.advance(15 * SECOND + Math.floor(fleet.random() * 5 * SECOND));
  const { picker, connections } = fleet.nodes[0]!;
  const preferred = () => fleet.serverOf(picker.preferred!);
  /** Has a client's request go unanswered now, and returns the time until its connections are reset. */
  const timeToReset = (limitMs = 2 * MINUTE) => {
    const [from, resets, replica] = [fleet.clock.now(), fleet.resets.length, connections[0]!.replica!];
    fleet.clock.after(replica.slowAfterMs, () => replica.reportSlow(from));
    while (fleet.resets.length === resets && fleet.clock.now() < from + limitMs) fleet.clock.advance(10);
    return (fleet.resets[resets] ?? Infinity) - from;
  };
  return { fleet, clock: fleet.clock, picker, connections, preferred, timeToReset };
}

export const forSeeds = (check: (seed: number) => void, numRuns = 30) =>
  fc.assert(fc.property(fc.nat(), check), { ...SEEDED, numRuns });
