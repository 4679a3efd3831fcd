// Measures what it costs a proxy to watch the labels of 5,000 Nodes.
import { store } from "../lab/cluster/bulk.js";
import { LabService, remote } from "../lab/cluster/services.js";
import { AT } from "../lab/nodes/site.js";
import { sleep } from "../lab/wait.js";
import type { NodeObject } from "../src/api/objects.js";
import { Fleet, wallClock } from "./proxy/fleet.js";
import { progress, type Report, spread } from "./report.js";

const NODES = 5000;
/** A kubelet reports every 5 minutes when nothing changes. */
const REPORTS_PER_SECOND = Math.round(NODES / 300);
const WATCHED_SECONDS = 30;
const RACK = "example.com/rack";

export async function topology(report: Report): Promise<void> {
  const fleet = await Fleet.create();
  const { api, cluster, site } = fleet;
  await fleet.growTo(100);
  progress(`creating ${NODES} Nodes`);
  const original = JSON.stringify(await api.create("/api/v1/nodes", busyNode()));
  const copy = (index: number): NodeObject => JSON.parse(original.replaceAll("original", `node-${index}`));
  await store(
    cluster,
    "minions",
    Array.from({ length: NODES }, (_, index) => copy(index)),
  );
  const setRack = (node: string, rack: string): Promise<unknown> =>
    api.patch(`/api/v1/nodes/${node}`, { metadata: { labels: { [RACK]: rack } } });
  await Promise.all([setRack("node", "here"), setRack("node-0", "here")]);
  await cluster.replicas[0]?.process.untilIdle();

  const rows = [["", "FIRST PACKET, S", "CPU TO START, S", "MEMORY, MB", "CPU, % OF A CORE", "A LABEL'S CHANGE, MS"]];
  for (const keys of ["kubernetes.io/hostname,*", `${RACK},*`]) {
    const endpoints = [0, 1].map((index) => remote(index, { nodeName: `node-${index}` }));
    const service = await LabService.apply(api, "near", {
      annotations: { "kubemoor.io/topology-keys": keys },
      endpoints,
    });
    const running = await fleet.start("kubemoor");
    const { process } = running;
    await sleep(1000);
    const cpuToStart = process.cpuSeconds;
    for (let second = 0; second < WATCHED_SECONDS; second++) {
      const reporting = Array.from({ length: REPORTS_PER_SECOND }, (_, each) => 2 + second * REPORTS_PER_SECOND + each);
      const heartbeat = { status: { conditions: [{ type: "Ready", status: "True", lastHeartbeatTime: new Date() }] } };
      for (const index of reporting)
        await Promise.all([
          api.patch(`/api/v1/nodes/node-${index}/status`, heartbeat),
          sleep(1000 / REPORTS_PER_SECOND),
        ]);
    }
    const cpuShare = (process.cpuSeconds - cpuToStart) / WATCHED_SECONDS;

    const reroutes: number[] = [];
    for (const to of keys.includes(RACK) ? [1, 0, 1, 0, 1] : []) {
      await setRack(`node-${to}`, `rack-${reroutes.length}`);
      await sleep(500);
      const reached = site.from.pod.firstReach({ host: service.clusterIp(), port: 80 }, AT.remote(to)[4], 2);
      const startedAt = wallClock();
      await setRack("node", `rack-${reroutes.length}`);
      reroutes.push((await reached) - startedAt);
    }
    const figures = [running.startMs / 1000, cpuToStart, process.memoryMb(), 100 * cpuShare];
    rows.push([keys, ...figures.map((each) => each.toFixed(1)), reroutes.length > 0 ? spread(reroutes, 0) : "-"]);
    await running.stop();
  }
  await fleet.close();
  report.table(`Topology keys, with ${NODES} Nodes and 100 Services`, rows);
}

function busyNode(): object {
  const numbered = <T>(count: number, make: (index: number) => T): T[] =>
    Array.from({ length: count }, (_, index) => make(index));
  const resources = { cpu: "16", memory: "64Gi", pods: "110", "ephemeral-storage": "100Gi" };
  return {
    metadata: {
      name: "original",
      labels: Object.fromEntries(
        numbered(20, (index) => [`example.com/label-${index}`, index < 3 ? "original" : "value"]),
      ),
      annotations: Object.fromEntries(numbered(5, (index) => [`example.com/note-${index}`, "x".repeat(60)])),
    },
    status: {
      capacity: resources,
      allocatable: resources,
      images: numbered(30, (index) => ({
        names: [`example.com/image-${index}@sha256:${"0".repeat(64)}`],
        sizeBytes: 1,
      })),
    },
  };
}
