// Measures how soon the controller removes the taint from one new Node, and from a thousand that wait for it.
import { Cluster } from "../lab/cluster/cluster.js";
import { installController, newNode } from "../lab/nodes/controller.js";
import { KUBEMOOR } from "../lab/nodes/kubemoor.js";
import { sleep, waitFor } from "../lab/wait.js";
import type { NodeObject } from "../src/api/objects.js";
import { type Report, spread } from "./report.js";

const SINGLES = 10;
const CROWD = 1000;
const CREATORS = 20;

export async function nodes(report: Report): Promise<void> {
  const cluster = await Cluster.start({ replicas: 1 });
  const api = await cluster.connect();
  const controller = cluster.network.hub.spawn([
    ...KUBEMOOR,
    "controller",
    "--kubeconfig",
    await installController(cluster),
  ]);
  await controller.until("it to lead", () => controller.stderr.includes('"leading"'));
  const initialisedAt = new Map<string | undefined, number>();
  api.cache<NodeObject>("/api/v1/nodes", {
    onChange({ object: { metadata, spec } }) {
      const isTainted = spec?.taints?.some(({ key }) => key.endsWith("/uninitialized"));
      if (!isTainted && !initialisedAt.has(metadata.name)) initialisedAt.set(metadata.name, performance.now());
    },
  });

  let created = 0;
  const create = (): Promise<unknown> => {
    const index = created++;
    return api.create("/api/v1/nodes", newNode(`node-${index}`, [`10.1.${index >> 8}.${index & 255}`]));
  };
  const time = async (count: number): Promise<number> => {
    await sleep(500);
    const [startedAt, total] = [performance.now(), created + count];
    const creator = async (): Promise<void> => {
      while (created < total) await create();
    };
    await Promise.all(Array.from({ length: CREATORS }, creator));
    await waitFor("the taints to go", () => initialisedAt.size === total, 300_000);
    return (Math.max(...initialisedAt.values()) - startedAt) / 1000;
  };
  const singles: number[] = [];
  while (singles.length < SINGLES) singles.push(await time(1));
  const crowd = await time(CROWD);
  report.table("From creating Nodes until they are initialised", [
    ["ONE, S", `${CROWD} AT ONCE, S`, "PEAK MB"],
    [spread(singles, 3), crowd.toFixed(1), controller.memoryMb("VmHWM").toFixed(0)],
  ]);
  report.atMost("controller: seconds for one Node, at worst", Math.max(...singles), 1);
  report.atMost("controller: seconds for 1,000 Nodes", crowd, 30);
  await cluster.close();
}
