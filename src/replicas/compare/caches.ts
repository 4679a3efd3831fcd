import type { CacheReading } from "../observe/caches.js";
import type { Finding, TopicResult } from "../report.js";
import { unknownsOf } from "./compare.js";

export function checkCaches(caches: readonly CacheReading[]): TopicResult {
  const unknown = caches.flatMap((each) => (each.value ? unknownsOf(each.value) : [each.unknown]));
  return { topic: "watch-caches", findings: caches.flatMap(findingsOf), unknown: [...new Set(unknown)] };
}

function findingsOf({ resource, value: readings = [] }: CacheReading): Finding[] {
  const stale = readings.filter(({ value }) => value === false).map(({ name }) => name);
  if (stale.length === 0) return [];
  return [
    {
      topic: "watch-caches",
      subject: resource,
      values: Object.fromEntries(
        readings.flatMap(({ name, value }) => (value === undefined ? [] : [[name, value ? "fresh" : "behind etcd"]])),
      ),
      replicas: stale,
      consequence: "Watches on that replica miss changes, so its kubelets and controllers act on old objects.",
      remedy: "Drain and restart that replica, and look at its etcd member.",
    },
  ];
}
