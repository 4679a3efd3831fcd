// Checks that each replica's watch cache keeps up with etcd.
import { setTimeout as sleep } from "node:timers/promises";
import type { ObjectMeta } from "../../api/objects.js";
import type { Member } from "../observe/members.js";
import type { Reading } from "../observe/reading.js";
import type { Finding, TopicResult } from "../report.js";
import { unknownsOf } from "./compare.js";

/** A healthy cache is milliseconds behind etcd. One that is still behind after these pauses is stale. */
const RECHECKS_MS = [200, 800];
/** A list at resourceVersion 0 is answered from the watch cache as it is, and a name that nothing has keeps the answer small. */
const FROM_CACHE = "?resourceVersion=0&fieldSelector=metadata.name%3D-";

/** `listed` are collections that have just been read through etcd, by path. Each cache must have reached their newest object. */
export async function checkCaches(
  members: readonly Member[],
  listed: Readonly<Record<string, Reading<readonly { metadata: ObjectMeta }[]>>>,
): Promise<TopicResult> {
  const check = async ([path, { value: items, unknown }]: [string, (typeof listed)[string]]): Promise<
    Omit<TopicResult, "topic">
  > => {
    if (!items) return { findings: [], unknown: [unknown] };
    const resource = path.split("/").at(-1) ?? "";
    const newest = items.reduce((most, { metadata }) => Math.max(most, Number(metadata.resourceVersion)), 0);
    const readings = await Promise.all(
      members.map(async (member) => ({ name: member.name, ...(await isFresh(member, path, resource, newest)) })),
    );
    const stale = readings.filter(({ value }) => value === false).map(({ name }) => name);
    const finding: Finding = {
      topic: "watch-caches",
      subject: resource,
      values: Object.fromEntries(
        readings.flatMap(({ name, value }) => (value === undefined ? [] : [[name, value ? "fresh" : "behind etcd"]])),
      ),
      replicas: stale,
      consequence: "Watches on that replica miss changes, so its kubelets and controllers act on old objects.",
      remedy: "Drain and restart that replica, and look at its etcd member.",
    };
    return { findings: stale.length > 0 ? [finding] : [], unknown: unknownsOf(readings) };
  };
  const results = await Promise.all(Object.entries(listed).map(check));
  return {
    topic: "watch-caches",
    findings: results.flatMap(({ findings }) => findings),
    unknown: [...new Set(results.flatMap(({ unknown }) => unknown))],
  };
}

async function isFresh({ client }: Member, path: string, resource: string, newest: number): Promise<Reading<boolean>> {
  for (const pauseMs of [0, ...RECHECKS_MS]) {
    await sleep(pauseMs);
    const { value, unknown } = await client.readJson<{ metadata: ObjectMeta }>(path + FROM_CACHE, `list ${resource}`);
    if (!value) return { unknown };
    if (Number(value.metadata.resourceVersion) >= newest) return { value: true };
  }
  return { value: false };
}
