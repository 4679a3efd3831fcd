import { median, progress, type Report, spread } from "../report.js";
import { Fleet } from "./fleet.js";
import { inSeconds, timeChanges, timeStarts } from "./timing.js";

const SERVICES = 2000;

/** Only with session affinity does each endpoint have rules of its own. */
export async function affinity(report: Report): Promise<void> {
  const rows = [["", "FIRST PACKET, S", "CHANGE, MS"]];
  const ours: { start: number; change: number }[] = [];
  for (const sessionAffinity of ["None", "ClientIP"]) {
    const fleet = await Fleet.create({ spec: () => ({ sessionAffinity }) });
    await fleet.growTo(SERVICES);
    for (const [name, startMs] of await timeStarts(fleet, ["kubemoor"])) {
      progress(`${name}, with sessionAffinity ${sessionAffinity}`);
      const running = await fleet.start(name);
      const { changeMs } = await timeChanges(fleet);
      await running.stop();
      rows.push([`${name}, ${sessionAffinity}`, spread(inSeconds(startMs), 2), spread(changeMs, 0)]);
      ours.push({ start: median(startMs), change: median(changeMs) });
    }
    await fleet.close();
  }
  report.table("2,000 Services, by sessionAffinity", rows);
  const [plain, sticky] = ours;
  for (const what of ["start", "change"] as const)
    report.atMost(`affinity: a ${what}, to one without`, (sticky?.[what] ?? NaN) / (plain?.[what] ?? NaN), 1.5);
}
