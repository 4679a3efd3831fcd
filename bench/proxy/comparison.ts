// Times the comparison of a large table with the kernel, as a restart makes it and as the hourly audit does. The proxy's own classes
// run in this process, in the sandbox's network namespace, since a real proxy would have to be waited for an hour.
import { systemClock } from "../../src/base/time/clock.js";
import { silentLog } from "../../src/daemon/log.js";
import { Problems } from "../../src/daemon/problems.js";
import { deleteTable, NftablesClient } from "../../src/kernel/nftables/client.js";
import { Plan } from "../../src/proxy/routing/plan.js";
import { ProxyTable } from "../../src/proxy/sync/table.js";
import { readNode } from "../../src/proxy/watch/node.js";
import { readService } from "../../src/proxy/watch/service.js";
import { readSlice } from "../../src/proxy/watch/slice.js";
import type { Report } from "../report.js";
import { unusedIp } from "./fleet.js";

const SHAPES = [
  [2500, 50],
  [10_000, 50],
  [25, 5000],
  [100, 5000],
] as const;
const INPUTS = {
  pods: { subnets: [] },
  masqueradeAll: false,
  masqueradeBit: 14,
  nodePortSubnets: [],
  serviceSubnets: [],
  dropUnallocated: false,
  apiservers: [],
  precedence: "pinned",
} as const;

export async function comparison(report: Report): Promise<void> {
  const rows = [
    ["SERVICES", "ENDPOINTS EACH", "A RESTART'S, MS", "IN THE KERNEL", "THE HOURLY ONE, MS", "ITS LONGEST STEP"],
  ];
  const restarts: number[] = [];
  const nftables = new NftablesClient();
  for (const [services, each] of SHAPES) {
    await tableOf(services, each, nftables).write();
    const table = tableOf(services, each, nftables);
    const cpuBefore = process.cpuUsage();
    const restartMs = await timed(() => table.write());
    const kernelMs = process.cpuUsage(cpuBefore).system / 1000;
    const steps: number[] = [];
    table.managed.startAudit();
    while (table.managed.continueAudit()) steps.push(await timed(() => table.write()));
    await deleteTable(table.managed.name);
    const figures = [services, each, restartMs, kernelMs, steps.reduce((sum, ms) => sum + ms), Math.max(...steps)];
    rows.push(figures.map((figure) => figure.toFixed(0)));
    restarts.push(restartMs);
  }
  nftables.close();
  report.table("Comparing the table with the kernel", rows);
  for (const at of [0, 2])
    report.atMost(
      `comparison: 500,000 endpoints to 125,000, ${SHAPES[at]?.[1]} to a Service, for each endpoint`,
      (restarts[at + 1] ?? NaN) / (restarts[at] ?? NaN) / 4,
      1.25,
    );
}

function tableOf(services: number, endpointsEach: number, nftables: NftablesClient): ProxyTable {
  const plan = new Plan(readNode({ metadata: { name: "node" } }), [4]);
  for (let index = 0; index < services; index++) {
    const name = `service-${index}`;
    const [metadata, ports] = [
      { name, namespace: "default", labels: { "kubernetes.io/service-name": name } },
      [{ port: 80 }],
    ];
    const endpoints = Array.from({ length: endpointsEach }, (_, each) => ({
      addresses: [unusedIp(index * endpointsEach + each)],
      nodeName: "other",
    }));
    plan.changeService(undefined, readService({ metadata, spec: { clusterIP: unusedIp(4e6 + index), ports } }));
    plan.changeSlice(undefined, readSlice({ metadata, addressType: "IPv4", ports, endpoints }));
  }
  const table = new ProxyTable(4, { nftables, clock: systemClock, log: silentLog, problems: new Problems(silentLog) });
  table.update(plan.recompute().changes, INPUTS);
  return table;
}

async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}
