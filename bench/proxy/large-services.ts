// Times changes to a Service with thousands of endpoints, and what they cost the Services around it.
import { sleep } from "../../lab/wait.js";
import { median, progress, type Report, spread } from "../report.js";
import { type Fleet, SLICE_LIMIT, unusedIp, wallClock } from "./fleet.js";
import { CHANGES, REST_MS, timeChanges } from "./timing.js";

const [LARGE, ROLLING, SMALL] = [40_000, 40_001, 1];
const ROLLING_SHAPE = { endpoints: 2000, ports: 20 };
/** The EndpointSlice controller may make this many requests a second. */
const ROLL_WRITES_PER_SECOND = 20;
const PODS_PER_WRITE = 5;

const ipsFrom = (first: number, length: number): string[] =>
  Array.from({ length }, (_, each) => unusedIp(first + each));

export async function largeServices(fleet: Fleet, report: Report): Promise<void> {
  await oneEndpointMore(fleet, report);
  await besideRollingUpdate(fleet, report);
}

/** With most endpoints unreachable no packet can time it, so a change ends when the proxy says that the kernel has it. */
async function oneEndpointMore(fleet: Fleet, report: Report): Promise<void> {
  const ips = ipsFrom(500_000, 5000);
  await fleet.addService(LARGE, ips);
  const running = await fleet.start("kubemoor");
  const time = async (index: number, first: readonly string[]): Promise<number> => {
    const startedAt = wallClock();
    await fleet.setEndpoints(index, first);
    await sleep(REST_MS / 2);
    const { lastSync } = JSON.parse((await fleet.site.from.node.get("http://127.0.0.1:7448/status")).body);
    return Date.parse(lastSync.at) - startedAt;
  };
  const [small, large]: [number[], number[]] = [[], []];
  for (let round = CHANGES + 1; round >= 0; round--) {
    small.push(await time(SMALL, ipsFrom(490_000, 4 + (round % 2))));
    large.push(await time(LARGE, ips.slice(round, SLICE_LIMIT)));
  }
  await running.stop();
  await fleet.removeService(LARGE);
  // The first change removes several endpoints, and the next still runs cold code.
  for (const times of [small, large]) times.splice(0, 2);
  report.table("One endpoint more, from the API write until the kernel has it, in ms", [
    ["AMONG 5", "AMONG 5,000"],
    [spread(small, 0), spread(large, 0)],
  ]);
  report.atMost("proxy: one endpoint more among 5,000, to a small Service's change", median(large) / median(small), 2);
}

async function besideRollingUpdate(fleet: Fleet, report: Report): Promise<void> {
  const { endpoints, ports: count } = ROLLING_SHAPE;
  const ips = ipsFrom(510_000, endpoints);
  await fleet.addService(ROLLING, ips, { count }, { type: "LoadBalancer", externalTrafficPolicy: "Local" });
  const running = await fleet.start("kubemoor");
  const quiet = (await timeChanges(fleet)).changeMs;
  progress("a load balancer rolls");
  const roll = { isOver: false };
  const rolling = (async () => {
    for (let replaced = 0; !roll.isOver; replaced += PODS_PER_WRITE) {
      const [at, part] = [replaced % endpoints, Math.floor((replaced % endpoints) / SLICE_LIMIT)];
      ips.splice(at, PODS_PER_WRITE, ...ipsFrom(520_000 + replaced, PODS_PER_WRITE));
      const slice = ips.slice(part * SLICE_LIMIT, (part + 1) * SLICE_LIMIT);
      await Promise.all([fleet.setEndpoints(ROLLING, slice, { count, part }), sleep(1000 / ROLL_WRITES_PER_SECOND)]);
    }
  })();
  const [startedAt, cpuBefore] = [performance.now(), running.process.cpuSeconds];
  const busy = (await timeChanges(fleet, 2 * CHANGES)).changeMs;
  const cores = (1000 * (running.process.cpuSeconds - cpuBefore)) / (performance.now() - startedAt);
  roll.isOver = true;
  await rolling;
  await running.stop();
  await fleet.removeService(ROLLING);
  report.table("A small Service's change, beside a LoadBalancer of 2,000 endpoints and 20 ports", [
    ["QUIET, MS", "WHILE IT ROLLS, MS", "CORES"],
    [spread(quiet, 0), spread(busy, 0), cores.toFixed(2)],
  ]);
  report.atMost("proxy: a change while a large load balancer rolls, to a quiet one", median(busy) / median(quiet), 5);
}
