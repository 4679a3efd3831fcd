// Times Services of other shapes than the plain one, at two sizes, so that a cost that grows faster than the Services shows.
import { store } from "../../lab/cluster/bulk.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { progress, type Report, spread } from "../report.js";
import { Fleet, type Shape, unusedIp } from "./fleet.js";
import { inSeconds, timeChanges } from "./timing.js";

const SIZES = [200, 2000];
const STARTS = 3;
const CHANGES = 3;
const RANGES = 100;
const NODES = 100;
const EXPLAINED_NODES = [500, 5000];

const SHAPES: Readonly<Record<string, Shape>> = {
  "dual-stack": { dualStack: true, spec: () => ({}) },
  NodePorts: { spec: () => ({ type: "NodePort" }) },
  [`${RANGES} source ranges each`]: {
    spec: (index) => ({
      type: "LoadBalancer",
      loadBalancerSourceRanges: Array.from({ length: RANGES }, (_, each) => `${unusedIp(4 * (index + 7 * each))}/30`),
    }),
  },
  "topology keys": { spec: () => ({}), annotations: { "kubemoor.io/topology-keys": "example.com/rack, *" } },
};

export async function shapes(report: Report): Promise<void> {
  const rows = [["", "SERVICES", "FIRST PACKET, S", "KUBE-PROXY'S", "CHANGE, MS", "KUBE-PROXY'S", "PEAK MB"]];
  for (const [title, shape] of Object.entries(SHAPES)) {
    const fleet = await Fleet.create(shape);
    await addNodes(fleet, NODES);
    for (const size of SIZES) {
      await fleet.growTo(size);
      const starts: number[] = [];
      for (let count = 1; count < STARTS; count++) {
        const running = await fleet.start("kubemoor");
        starts.push(running.startMs);
        await running.stop();
      }
      const ours = await fleet.start("kubemoor");
      const [changes, peakMb] = [(await timeChanges(fleet, CHANGES)).changeMs, ours.process.memoryMb("VmHWM")];
      await ours.stop();
      const theirs = await fleet.start("kube-proxy");
      const theirChanges = (await timeChanges(fleet, 1)).changeMs;
      await theirs.stop();
      const seconds = [[...starts, ours.startMs], [theirs.startMs]].map((each) => spread(inSeconds(each), 2));
      rows.push([title, String(size), ...seconds, spread(changes, 0), spread(theirChanges, 0), peakMb.toFixed(0)]);
      progress(rows.at(-1)?.join("   ") ?? "");
    }
    await fleet.close();
  }
  report.table("Other shapes, with 5 endpoints to a Service", rows);
}

export async function explain(report: Report): Promise<void> {
  const fleet = await Fleet.create({ annotations: { "kubemoor.io/topology-keys": "example.com/rack, *" } });
  const kubeconfig = fleet.cluster.kubeconfig({ server: fleet.cluster.servers });
  const rows = [["NODES AND PODS", "ONE NODE, S", "--all-nodes, S"]];
  const allNodes: number[] = [];
  for (const [at, count] of EXPLAINED_NODES.entries()) {
    await addNodes(fleet, count);
    await fleet.addService(
      at + 1,
      Array.from({ length: count }, (_, each) => unusedIp(each)),
    );
    const time = async (...flags: string[]): Promise<number> => {
      const startedAt = performance.now();
      await fleet.cluster.network.hub.run([
        ...KUBEMOOR,
        "explain",
        `service-${at + 1}`,
        "--kubeconfig",
        kubeconfig,
        ...flags,
      ]);
      return (performance.now() - startedAt) / 1000;
    };
    const one = await time();
    allNodes.push(await time("--all-nodes"));
    rows.push([String(count), one.toFixed(2), allNodes.at(-1)?.toFixed(2) ?? ""]);
  }
  await fleet.close();
  report.table("kubemoor explain", rows);
  report.atMost("explain: --all-nodes among 5,000, to 500", (allNodes[1] ?? NaN) / (allNodes[0] ?? NaN), 10);
}

/** The endpoints are on the first hundred Nodes. The proxy's own rack has none, so it tries each key. */
async function addNodes({ cluster }: Fleet, count: number): Promise<void> {
  const nodes = Array.from({ length: count }, (_, index) => ({
    apiVersion: "v1",
    kind: "Node",
    metadata: {
      name: `node-${index}`,
      labels: { "example.com/rack": String(index < NODES ? 1 + (index % 10) : 1 + (index % 20)) },
    },
  }));
  await store(cluster, "minions", nodes);
  await cluster.replicas[0]?.process.untilIdle();
}
