import { sumMetric } from "../../lab/network/http.js";
import type { Site } from "../../lab/nodes/site.js";
import { sleep } from "../../lab/wait.js";
import { median, progress, type Report, spread } from "../report.js";
import { wrk } from "../web-load.js";
import { Fleet, type ProxyName, unusedIp } from "./fleet.js";
import { largeServices } from "./large-services.js";
import { repair } from "./repair.js";
import { CHANGES, inSeconds, REST_MS, timeChange, timeChanges, timeStarts } from "./timing.js";

const SIZES = [100, 1000, 10_000, 30_000];
const LOAD_SECONDS = 2;
const ROUNDS = 9;
/** Runs of the same proxy differ by about a tenth. */
const LEVEL = 0.9;
const CHURN_PER_SECOND = 200;
const CHURN_SECONDS = 30;

interface Figures {
  readonly startMs: number[];
  readonly changeMs: number[];
  readonly writeMs: number[];
  readonly connections: number[];
  readonly peakMb: number;
  readonly withToolsMb: number;
}

/** "small" stops at 1,000 Services. "slow" also runs kube-proxy at 10,000, which takes it minutes. */
export type Scope = "small" | "usual" | "slow";

export async function proxy(report: Report, scope: Scope): Promise<void> {
  const fleet = await Fleet.create();
  const results = new Map<string, Figures>();
  for (const size of SIZES.filter((each) => scope !== "small" || each <= 1000)) {
    await fleet.growTo(size);
    const names: ProxyName[] = ["kubemoor"];
    if (size <= 1000) names.push("kube-proxy");
    if (size === 10_000) names.push("last release");
    for (const [name, startMs] of await timeStarts(fleet, names))
      results.set(`${name} ${size}`, await measure(fleet, name, startMs));
    if (size === 10_000 && scope === "slow") results.set(`kube-proxy ${size}`, await measure(fleet, "kube-proxy"));
    if (size === 1000 || size === 10_000) await repair(fleet, report);
    if (size === 1000) await connectionsInTurn(fleet, report);
    if (size === 1000) await largeServices(fleet, report);
    if (size === 10_000) await churn(fleet, report);
  }
  await fleet.close();

  report.table("The service proxy, by Services of 5 endpoints", [
    ["", "FIRST PACKET, S", "CHANGE, MS", "THE API WRITE", "PEAK MB", "WITH NFT, MB", "CONNECTIONS/S"],
    ...Array.from(results, ([name, { startMs, changeMs, writeMs, peakMb, withToolsMb, connections }]) => [
      name,
      spread(inSeconds(startMs), 2),
      spread(changeMs, 0),
      spread(writeMs, 0),
      peakMb.toFixed(0),
      withToolsMb.toFixed(0),
      spread(connections, 0),
    ]),
  ]);
  judge(report, results, scope);
}

function judge(report: Report, results: ReadonlyMap<string, Figures>, scope: Scope): void {
  const figure = (run: string, field: keyof Figures): number => median([results.get(run)?.[field] ?? NaN].flat());
  const toPeer = (size: number, field: keyof Figures): number =>
    figure(`kubemoor ${size}`, field) / figure(`kube-proxy ${size}`, field);
  const growth = (from: number, to: number, field: keyof Figures): number =>
    figure(`kubemoor ${to}`, field) / figure(`kubemoor ${from}`, field);

  const [ours = [], theirs = []] = ["kubemoor", "kube-proxy"].map((name) => results.get(`${name} 1000`)?.startMs);
  const startRatios = ours.map((ms, run) => ms / (theirs[run] ?? NaN));
  progress(
    `first packet at 1,000, to kube-proxy, in each run: ${startRatios.map((each) => each.toFixed(2)).join(", ")}`,
  );
  report.atMost("proxy: first packet at 1,000, to kube-proxy, worst run", Math.max(...startRatios), 0.5);
  report.atMost("proxy: a change at 1,000, to kube-proxy", toPeer(1000, "changeMs"), 0.25);
  if (scope === "small") return;
  const toRelease = figure("kubemoor 10000", "startMs") / figure("last release 10000", "startMs");
  report.atMost("proxy: first packet at 10,000, to the last release", toRelease, 0.6);
  report.atMost("proxy: a change at 10,000, to its own at 100", growth(100, 10_000, "changeMs"), 2);
  report.atLeast("proxy: connections at 30,000, to its own at 100", growth(100, 30_000, "connections"), LEVEL);
  report.atMost("proxy: first packet at 30,000, to 10,000", growth(10_000, 30_000, "startMs"), 3);
  report.atMost("proxy: memory at 30,000, to 10,000", growth(10_000, 30_000, "peakMb"), 3);
  if (scope !== "slow") return;
  report.atLeast("proxy: first packet at 10,000, times faster", 1 / toPeer(10_000, "startMs"), 25);
  report.atLeast("proxy: a change at 10,000, times faster", 1 / toPeer(10_000, "changeMs"), 50);
  report.atMost("proxy: memory at 10,000, to kube-proxy", toPeer(10_000, "peakMb"), 0.75);
}

/** Without `earlierStarts` the proxy is too slow to start more than once, or to follow many changes. */
async function measure(fleet: Fleet, name: ProxyName, earlierStarts?: number[]): Promise<Figures> {
  progress(`${name} with ${fleet.size} Services`);
  const running = await fleet.start(name);
  const startMs = earlierStarts ?? [running.startMs];
  const { changeMs, writeMs } = await timeChanges(fleet, earlierStarts ? CHANGES : 3);
  const connections: number[] = [];
  await sleep(REST_MS);
  while (connections.length < 5) connections.push(await connectionRate(fleet, fleet.site));
  const peakMb = running.process.memoryMb("VmHWM");
  const memory = { peakMb, withToolsMb: Math.max(peakMb, running.peakWithToolsMb) };
  await running.stop();
  progress(
    `${median(startMs).toFixed(0)} ms to start, ${median(changeMs).toFixed(0)} ms a change, ${memory.peakMb.toFixed(0)} MB`,
  );
  return { startMs, changeMs, writeMs, connections, ...memory };
}

async function connectionRate({ webUrl }: Fleet, site: Site): Promise<number> {
  // The connections of earlier runs would otherwise fill the conntrack table.
  await site.node.run(["conntrack", "-F"]);
  return (await wrk(site.from.pod.host, webUrl, 32, LOAD_SECONDS, "-H", "Connection: close")).requestsPerSecond;
}

/** The machine's speed drifts by more than the proxies differ, so they run on twin nodes and take turns. */
async function connectionsInTurn(fleet: Fleet, report: Report): Promise<void> {
  const running = [await fleet.start("kubemoor", fleet.site), await fleet.start("kube-proxy", fleet.twin)];
  const [ours, theirs]: [number[], number[]] = [[], []];
  await sleep(REST_MS);
  while (ours.length < ROUNDS) {
    ours.push(await connectionRate(fleet, fleet.site));
    theirs.push(await connectionRate(fleet, fleet.twin));
  }
  for (const each of running) await each.stop();
  report.table("New connections a second, among 1,000 Services", [
    ["kubemoor", "kube-proxy"],
    [spread(ours, 0), spread(theirs, 0)],
  ]);
  report.atLeast("proxy: connections at 1,000, to kube-proxy", median(ours) / median(theirs), LEVEL);
}

async function churn(fleet: Fleet, report: Report): Promise<void> {
  progress(`${CHURN_PER_SECOND} changes a second`);
  const running = await fleet.start("kubemoor");
  const [startedAt, cpuBefore] = [performance.now(), running.process.cpuSeconds];
  const total = CHURN_PER_SECOND * CHURN_SECONDS;
  const writes: Promise<void>[] = [];
  const [lags, backlogs]: [number[], number[]] = [[], []];
  const watching = (async () => {
    while (writes.length < total) {
      const { body } = await fleet.site.from.node.get("http://127.0.0.1:10249/metrics");
      backlogs.push(sumMetric(body, "kubeproxy_sync_proxy_rules_endpoint_changes_pending"));
      lags.push((await timeChange(fleet)).changeMs);
    }
  })();
  for (let done = 0; done < total; done++) {
    await sleep(startedAt + (done * 1000) / CHURN_PER_SECOND - performance.now());
    const ips = Array.from({ length: 4 + (done % 3) }, (_, each) => unusedIp(600_000 + done * 6 + each));
    writes.push(fleet.setEndpoints(1 + done, ips));
  }
  await Promise.all(writes);
  const seconds = (performance.now() - startedAt) / 1000;
  const cores = (running.process.cpuSeconds - cpuBefore) / seconds;
  await watching;
  const [early, late] = [lags.slice(0, lags.length / 2), lags.slice(lags.length / 2)];
  report.table("Churn, among 10,000 Services", [
    ["CHANGES/S", "LAG, FIRST HALF, MS", "SECOND HALF", "MOST PENDING", "CORES", "PEAK MB"],
    [
      (total / seconds).toFixed(0),
      spread(early, 0),
      spread(late, 0),
      String(Math.max(...backlogs)),
      cores.toFixed(2),
      running.process.memoryMb("VmHWM").toFixed(0),
    ],
  ]);
  report.atMost("proxy: seconds of changes pending under churn", Math.max(...backlogs) / CHURN_PER_SECOND, 1);
  await running.stop();
}
