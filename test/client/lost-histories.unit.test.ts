// When a replica that has run on through a restore of etcd is trusted again.
import { EventEmitter } from "node:events";
import { expect, test, vi } from "vitest";
import { LostHistories } from "../../src/failover/lost-histories.js";

function noted() {
  const picker = new EventEmitter();
  const histories = new LostHistories(picker as never);
  const replica = { state: "healthy", prober: { connectionsLost: 4 } };
  const ask = vi.fn();
  histories.note(replica as never, ask);
  const isLostAfter = async (cache: string) => {
    ask.mockResolvedValue(cache);
    await histories.review();
    return histories.has(replica as never);
  };
  return { picker, replica, ask, isLostAfter };
}

test.each([
  ["stopped", false],
  ["draining", false],
  ["down", true],
  ["unready", true],
])("after it was seen %s, its history counts as lost: %s", async (state, isLost) => {
  const { picker, replica, isLostAfter } = noted();
  picker.emit("state", Object.assign(replica, { state }));
  expect(await isLostAfter("lost")).toBe(isLost);
});

test("a restart that no probe saw is found, once the cache can be judged", async () => {
  const { replica, isLostAfter } = noted();
  replica.prober.connectionsLost++;
  expect(await isLostAfter("unknown")).toBe(true);
  expect(await isLostAfter("current")).toBe(false);
});

test("a cache that has come to agree with etcd is no restart, and is not even asked", async () => {
  const { ask, isLostAfter } = noted();
  expect(await isLostAfter("current")).toBe(true);
  expect(ask).not.toHaveBeenCalled();
});

test("a lost connection is no restart, even if the cache agrees with etcd later", async () => {
  const { replica, isLostAfter } = noted();
  replica.prober.connectionsLost++;
  expect(await isLostAfter("lost")).toBe(true);
  expect(await isLostAfter("current")).toBe(true);
});
