// Times how long UDP clients with a fixed port go on sending to backends that have gone.
import { openUdpFlows } from "../../lab/network/udp-flows.js";
import { sleep } from "../../lab/wait.js";
import { mapConcurrently } from "../../src/base/collections.js";
import { progress, type Report, spread } from "../report.js";
import { Fleet, type ProxyName, unusedIp, WRITERS } from "./fleet.js";
import { REST_MS } from "./timing.js";

const SERVICES = 1000;
const RUNS = 3;
const POLL_MS = 50;
const GIVE_UP_MS = 60_000;
/** With only UDP tracked, conntrack's count says how many stale flows are left, at no cost. */
const ONLY_UDP = ["prerouting", "output"]
  .map(
    (hook) =>
      `table inet bench { chain ${hook} { type filter hook ${hook} priority raw; meta l4proto != udp notrack; }; }`,
  )
  .join("\n");

interface UdpCase {
  readonly title: string;
  /** So many Services change their backend, and each has `flowsEach` flows. */
  readonly changed: number;
  readonly flowsEach: number;
  readonly otherFlows: number;
}

const CASES: readonly UdpCase[] = [
  {
    title: "1,000 Services among 61,000 flows",
    changed: SERVICES,
    flowsEach: 1,
    otherFlows: 60_000,
  },
  {
    title: "one Service with 48,000 flows",
    changed: 1,
    flowsEach: 48_000,
    otherFlows: 0,
  },
];

export async function udp(report: Report): Promise<void> {
  const fleet = await Fleet.create();
  await mapConcurrently(indexesUpTo(SERVICES), WRITERS, (index) =>
    fleet.addService(index, [unusedIp(index)], { protocol: "UDP" }),
  );
  const rows = [["", "", "SECONDS"]];
  for (const each of CASES) {
    const times = new Map((["kubemoor", "kube-proxy"] as const).map((name): [ProxyName, number[]] => [name, []]));
    for (let run = 1; run <= RUNS; run++) {
      progress(`${each.title}, run ${run} of ${RUNS}`);
      for (const [name, seconds] of times) seconds.push(await timeCleanup(fleet, name, each));
    }
    rows.push(...Array.from(times, ([name, seconds]) => [each.title, name, spread(seconds, 1)]));
    const ratios =
      times.get("kubemoor")?.map((seconds, run) => seconds / (times.get("kube-proxy")?.[run] ?? NaN)) ?? [];
    report.atMost(`udp: ${each.title}, to kube-proxy, worst run`, Math.max(...ratios), 1);
  }
  await fleet.close();
  report.table("From the first API write until no UDP flow is stale", rows);
}

let backendsUsed = SERVICES;

async function timeCleanup(
  fleet: Fleet,
  name: ProxyName,
  { changed, flowsEach, otherFlows }: UdpCase,
): Promise<number> {
  const { node, from } = fleet.site;
  const running = await fleet.start(name);
  await node.nft(ONLY_UDP);
  await node.sysctl("net/netfilter/nf_conntrack_udp_timeout", "600");
  await node.run(["conntrack", "-F"]);
  await sleep(REST_MS);
  const count = async (): Promise<number> => Number(await node.run(["conntrack", "-C"]));
  const indexes = indexesUpTo(changed);
  await openUdpFlows(from.pod.host, indexesUpTo(SERVICES).map(unusedIp), 53, otherFlows / SERVICES);
  await openUdpFlows(
    from.pod.host,
    indexes.map((index) => fleet.target(index).host),
    80,
    flowsEach,
  );
  const tracked = await count();
  if (tracked !== otherFlows + changed * flowsEach)
    throw new Error(`conntrack has ${tracked} entries, so flows were lost`);

  const startedAt = performance.now();
  await mapConcurrently(indexes, WRITERS, (index) =>
    fleet.setEndpoints(index, [unusedIp(++backendsUsed)], { protocol: "UDP" }),
  );
  while ((await count()) > otherFlows && performance.now() - startedAt < GIVE_UP_MS) await sleep(POLL_MS);
  const seconds = (performance.now() - startedAt) / 1000;
  await running.stop();
  return seconds;
}

function indexesUpTo(count: number): number[] {
  return Array.from({ length: count }, (_, at) => 1 + at);
}
