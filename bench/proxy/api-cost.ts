// Measures what one proxy costs three apiservers: the bytes that its node receives, and their CPU time.
import { readdirSync, readFileSync } from "node:fs";
import { sleep } from "../../lab/wait.js";
import { median, progress, type Report, spread } from "../report.js";
import { Fleet, type ProxyName, unusedIp } from "./fleet.js";
import { REST_MS } from "./timing.js";

const SERVICES = 1000;
const CHANGES = 500;
const ROUNDS = 3;
/** One start's CPU time would be lost in what idle apiservers use. */
const STARTS_TIMED = 6;
/** A start's bytes include the check of its first lists against another replica, 5 s after them. */
const SETTLE_MS = 7000;
const NAMES: readonly ProxyName[] = ["kubemoor", "kube-proxy"];
const FIGURES = ["startKb", "startCpuMs", "changesKb", "changesCpuMs"] as const;

type Costs = Record<(typeof FIGURES)[number], number>;

export async function apiCost(report: Report): Promise<void> {
  const fleet = await Fleet.create({ replicas: 3 });
  await fleet.growTo(SERVICES);
  const costs = new Map(NAMES.map((name): [ProxyName, Costs[]] => [name, []]));
  for (let round = 1; round <= ROUNDS; round++) {
    progress(`round ${round} of ${ROUNDS}`);
    for (const [name, all] of costs) all.push(await measure(fleet, name));
  }
  await fleet.close();

  const of = (name: ProxyName, figure: keyof Costs): number[] => costs.get(name)?.map((each) => each[figure]) ?? [];
  report.table("The cost to the apiservers, among 1,000 Services", [
    ["", "A START, KB", "ITS CPU, MS", `${CHANGES} CHANGES, KB`, "THEIR CPU WITH THE WRITES, MS"],
    ...NAMES.map((name) => [name, ...FIGURES.map((figure) => spread(of(name, figure), 0))]),
  ]);
  for (const figure of FIGURES)
    report.atMost(
      `API cost: ${figure}, to kube-proxy`,
      median(of("kubemoor", figure)) / median(of("kube-proxy", figure)),
      1.1,
    );
}

async function measure(fleet: Fleet, name: ProxyName): Promise<Costs> {
  const receivedBefore = await receivedKb(fleet);
  const running = await fleet.start(name);
  await sleep(SETTLE_MS);
  const receivedAtStart = await receivedKb(fleet);
  const changes = await busyMs(fleet, async () => {
    for (let index = 1; index <= CHANGES; index++)
      await fleet.setEndpoints(
        index,
        Array.from({ length: 5 }, () => unusedIp(Math.floor(Math.random() * 1e6))),
      );
    await sleep(REST_MS);
  });
  const changesKb = (await receivedKb(fleet)) - receivedAtStart;
  await running.stop();

  const idle = await busyMs(fleet, () => sleep(SETTLE_MS));
  const starts = await busyMs(fleet, async () => {
    for (let count = 0; count < STARTS_TIMED; count++) await (await fleet.start(name)).stop();
  });
  const aboveIdle = ({ cpuMs, tookMs }: typeof idle): number => cpuMs - (tookMs * idle.cpuMs) / idle.tookMs;
  return {
    startKb: receivedAtStart - receivedBefore,
    startCpuMs: aboveIdle(starts) / STARTS_TIMED,
    changesKb,
    changesCpuMs: aboveIdle(changes),
  };
}

/** Only the control plane is beyond this link. */
async function receivedKb({ site }: Fleet): Promise<number> {
  return Number(/eth0:\s*(\d+)/.exec(await site.node.run(["cat", "/proc/net/dev"]))?.[1]) / 1000;
}

async function busyMs({ cluster }: Fleet, work: () => Promise<unknown>): Promise<{ cpuMs: number; tookMs: number }> {
  // /proc/PID/stat counts in ticks of 10 ms, and schedstat in nanoseconds.
  const cpuMs = (): number =>
    cluster.replicas
      .flatMap(({ process: { pid } }) =>
        readdirSync(`/proc/${pid}/task`).map((task) => `/proc/${pid}/task/${task}/schedstat`),
      )
      .reduce((sum, path) => sum + parseInt(readFileSync(path, "utf8")) / 1e6, 0);
  const [before, startedAt] = [cpuMs(), performance.now()];
  await work();
  return { cpuMs: cpuMs() - before, tookMs: performance.now() - startedAt };
}
