// Creating tens of thousands of objects through the API takes many minutes, so copies of a real one are put into etcd.
import { randomUUID } from "node:crypto";
import type { ObjectMeta } from "../../src/api/objects.js";
import type { Cluster } from "./cluster.js";

/** etcd allows this many operations in one transaction. */
const BATCH = 128;

/** `folder` is the resource's key prefix under /registry, such as `services/specs` or `minions`. */
export async function store(
  cluster: Cluster,
  folder: string,
  objects: readonly { metadata: ObjectMeta }[],
): Promise<void> {
  const encode = (text: string): string => Buffer.from(text).toString("base64");
  const leader = await cluster.etcd.leader();
  for (let start = 0; start < objects.length; start += BATCH) {
    const success = objects.slice(start, start + BATCH).map(({ metadata, ...rest }) => ({
      requestPut: {
        key: encode(["/registry", folder, metadata.namespace, metadata.name].filter(Boolean).join("/")),
        value: encode(
          JSON.stringify({ ...rest, metadata: { ...metadata, uid: randomUUID(), resourceVersion: undefined } }),
        ),
      },
    }));
    const { status, body } = await leader.request("/v3/kv/txn", { success });
    if (status !== 200) throw new Error(`etcd refused the objects: ${body}`);
  }
}
