import { expect, test } from "vitest";
import { describeRemainingUsers } from "../../src/migrate/cluster/remaining.js";

const api = { list: async () => ({ items: [] }) } as never;

test.each([
  [{ kubelet: "balancer" }, /^No kubelet, ConfigMap or workload uses lb/],
  [{ kubelet: "elsewhere" }, /^These still use lb: the kubelet of worker-2/],
  [undefined, /^No balancer has reported on worker-2, so a kubelet there may use lb/],
])("a kubelet is said to use the load balancer, or not to, only on its node's word: %j", async (report, wanted) => {
  const lines = await describeRemainingUsers(api, [{ name: "worker-2", report }] as never, ["lb"]);
  expect(lines.slice(0, -1)).toEqual([expect.stringMatching(wanted)]);
});
