import type { Apiserver } from "./apiserver.js";

/**
 * Kills a replica's apiserver and etcd member at once, and resolves to the repair. Such a member rejoins as soon as it
 * starts, where one that was unplugged waits for TCP's next retransmission, which can be 25 s later.
 */
export async function killReplica(replica: Apiserver): Promise<() => Promise<void>> {
  const repair = await replica.inflict("shutdown");
  await Promise.all([replica.process.stop(), replica.etcd?.process.stop()]);
  return repair;
}
