import { expect, test } from "vitest";
import { reportPatch } from "../../src/api/annotations/balancer-report.js";
import { findingsOnNode } from "../../src/proxy/explain/findings/on-node.js";

const now = new Date(0).toISOString();
const nodes = [null, "10.96.0.1", "10.96.0.1"].map((serviceIp, index) => {
  const { metadata } = reportPatch({
    ...{ balancerVersion: "0.3.0", reportedAt: now, nextBy: now, kubelet: "balancer", listener: null, serviceIp },
    ...{ virtualAddress: null, replica: null, healthy: 3, unhealthy: [], drained: [] },
  }) as { metadata: object };
  return { metadata: { ...metadata, name: `node-${index}` } };
});

test.each([
  ["node-0", undefined, []],
  ["node-1", undefined, ["node-1"]],
  ["node-0", {}, ["node-1, node-2"]],
])("explain on %s, with the shares %j of all nodes, names a balancer on %j", async (name, allNodes, wanted) => {
  const explanation = { service: "default/kubernetes", node: { name }, ports: [{ allNodes }] };
  const findings = await findingsOnNode({ explanation, frontends: [] } as never, { nodes } as never, {});
  expect(findings.map(({ message }) => /is on (.*?)\. /.exec(message)![1])).toEqual(wanted);
});
