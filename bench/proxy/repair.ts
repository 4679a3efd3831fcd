import { sleep } from "../../lab/wait.js";
import { type Report, spread } from "../report.js";
import { type Fleet, wallClock } from "./fleet.js";

const RUNS = 5;
/** Repairs that come closer together than this count as a conflict, and are slowed down. */
const BETWEEN_RUNS_MS = 2500;
const TABLE = "ip kubemoor_proxy";

/** Times each repair from the end of the nft command that did the damage, until a pod's connection gets through again. */
export async function repair(fleet: Fleet, report: Report): Promise<void> {
  const target = fleet.target(0);
  const damages = {
    "one element deleted": `delete element ${TABLE} fronts { ${target.host} . tcp . ${target.port} }`,
    "both entry chains flushed": `flush chain ${TABLE} translate_prerouting; flush chain ${TABLE} fallback_prerouting`,
    "one map flushed": `flush map ${TABLE} fronts`,
    "the ruleset flushed": "flush ruleset",
  };
  const running = await fleet.start("kubemoor");
  const rows = [["", "MS"]];
  for (const [what, command] of Object.entries(damages)) {
    const times: number[] = [];
    while (times.length < RUNS) {
      await sleep(BETWEEN_RUNS_MS);
      await fleet.site.node.nft(command);
      const damagedAt = wallClock();
      times.push((await fleet.site.from.pod.firstReach(target, "10.244.", 20)) - damagedAt);
    }
    rows.push([what, spread(times, 0)]);
    report.atMost(`proxy: repair at ${fleet.size}, ${what}, worst ms`, Math.max(...times), 1000);
  }
  await running.stop();
  report.table(`A repair among ${fleet.size} Services`, rows);
}
