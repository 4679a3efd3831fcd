// Reads whether each replica's watch cache keeps up with etcd.
import { setTimeout as sleep } from "node:timers/promises";
import type { ObjectMeta } from "../../api/objects.js";
import type { Reading } from "../../api/reading.js";
import type { ProbedReplica } from "./replica-list.js";

/** A healthy cache is milliseconds behind etcd. One that is still behind after these pauses is stale. */
const RECHECKS_MS = [200, 800];
/** A list at resourceVersion 0 is answered from the watch cache as it is, and a name that nothing has keeps the answer small. */
const FROM_CACHE = "?resourceVersion=0&fieldSelector=metadata.name%3D-";

/** A CacheReading says whether each replica's cache of one resource is fresh. */
export type CacheReading = { readonly resource: string } & Reading<readonly (Reading<boolean> & { name: string })[]>;

/** `listed` are collections that have just been read through etcd, by path. Each cache must have reached their newest object. */
export function readCaches(
  members: readonly ProbedReplica[],
  listed: Readonly<Record<string, Reading<readonly { metadata: ObjectMeta }[]>>>,
): Promise<CacheReading[]> {
  return Promise.all(
    Object.entries(listed).map(async ([path, { value: items, unknown }]) => {
      const resource = path.split("/").at(-1) ?? "";
      if (!items) return { resource, unknown };
      const newest = items.reduce((most, { metadata }) => Math.max(most, Number(metadata.resourceVersion)), 0);
      const read = members.map(async (each) => ({ name: each.name, ...(await isFresh(each, path, resource, newest)) }));
      return { resource, value: await Promise.all(read) };
    }),
  );
}

async function isFresh(
  { client }: ProbedReplica,
  path: string,
  resource: string,
  newest: number,
): Promise<Reading<boolean>> {
  for (const pauseMs of [0, ...RECHECKS_MS]) {
    await sleep(pauseMs);
    const { value, unknown } = await client.readJson<{ metadata: ObjectMeta }>(path + FROM_CACHE, `list ${resource}`);
    if (!value) return { unknown };
    if (Number(value.metadata.resourceVersion) >= newest) return { value: true };
  }
  return { value: false };
}
