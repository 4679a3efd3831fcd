// The released objects and JSON fields, on a real apiserver. released.unit.test.ts has the rest.
import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { kubemoor, useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 1 });
const api = async (...args: Parameters<(typeof lab.cluster.replicas)[0]["request"]>) =>
  JSON.parse((await lab.cluster.replicas[0]!.request(...args)).body);

beforeAll(async () => {
  await lab.cluster.kubectl(["apply", "-f", "-"], await lab.hub.run([...KUBEMOOR, "manifests", "crds"]));
  await lab.cluster.kubectl(["wait", "crds", "--all", "--for=condition=Established"]);
});

test.each(["apiserverreplicas", "controlplanes", "nodeinventories"])(
  "released %s are stored under today's CRD with nothing pruned",
  async (plural) => {
    const object = JSON.parse(readFileSync(`test/fixtures/stored/4d8c12b/${plural}.json`, "utf8"));
    const path = `/apis/kubemoor.io/v1/${plural}/${object.metadata.name}`;
    await api(`/apis/kubemoor.io/v1/${plural}`, "POST", object);
    if (object.status) await api(`${path}/status`, "PATCH", { status: object.status });
    expect(await api(path)).toMatchObject(object);
  },
);

test("the JSON fields that the last release's manual and help show are still there", async () => {
  const { json } = parse(readFileSync("test/fixtures/released-names.yaml", "utf8"));
  await api("/api/v1/nodes", "POST", { metadata: { name: "node" } });
  const { admin } = await lab.balancer();
  const kubeconfig = `--kubeconfig=${lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address })}`;
  for (const [command, fields] of Object.entries<string[]>(json)) {
    const { stdout } = await kubemoor(lab.hub, [
      command,
      "-o",
      "json",
      command === "status" ? `--admin-listen=${admin}` : kubeconfig,
    ]);
    for (const field of fields) expect(JSON.parse(stdout), command).toHaveProperty(field);
  }
});
