// Works out each replica's --service-cluster-ip-range, which no API publishes. It does no I/O.
import { HOUR, MINUTE, SECOND } from "../../base/time/clock.js";
import type { ObservedReplica } from "../observe/observe.js";
import type { Reading } from "../../api/reading.js";
import type { RangeEvent } from "../observe/shared-objects.js";
import type { Finding, TopicResult } from "../report.js";
import { unknownsOf } from "./compare.js";

/** A replica records the Event about its range this soon after it starts. */
const EVENT_AFTER_START_MS = 2 * MINUTE;
/** Replicas that started this close together cannot be told apart by time. */
const SAME_START_MS = 3 * SECOND;
/** An hour is the default of kube-apiserver's --event-ttl. */
const EVENT_TTL_MS = HOUR;
/** The phrase stands for the range of ServiceCIDR `kubernetes`. It is stored in an APIServerReplica's `status.serviceRange`. */
const CLUSTER_RANGE = "the cluster's";

/**
 * A replica with another range says so just once, in an Event that does not name it, so the Event is matched to a start time.
 * `areAllObserved` is false if some replica could not be observed.
 */
export function rangeOf(
  replica: ObservedReplica,
  all: readonly ObservedReplica[],
  events: Reading<readonly RangeEvent[]>,
  areAllObserved: boolean,
): Reading<string> {
  const startOf = ({ metrics }: ObservedReplica): number => metrics.value?.startedAt ?? NaN;
  if (!events.value || Number.isNaN(startOf(replica)))
    return { unknown: events.unknown ?? replica.metrics.unknown ?? "its /metrics has no process_start_time_seconds" };
  for (const { message = "", lastTimestamp = "" } of events.value) {
    const at = Date.parse(lastTimestamp) + SECOND;
    const [, clusterRange, range] = /\[([^\]]*)\].*\[([^\]]*)\]$/.exec(message) ?? [];
    const earlier = all.filter((each) => startOf(each) <= at && at - startOf(each) < EVENT_AFTER_START_MS);
    const authors = earlier.filter((each) => Math.max(...earlier.map(startOf)) - startOf(each) < SAME_START_MS);
    // In a new cluster, the replicas that lose the race to create the ServiceCIDR report an empty one.
    if (!clusterRange || !authors.includes(replica)) continue;
    // A replica that is unreachable, or has restarted since, may have recorded the Event.
    if (!areAllObserved || !all.every((each) => startOf(each) <= at))
      return { unknown: `this replica, or one that has since stopped, had the Service range ${range}` };
    return { value: `${authors.length > 1 ? "perhaps " : ""}${range}` };
  }
  return replica.now - startOf(replica) < EVENT_TTL_MS
    ? { value: CLUSTER_RANGE }
    : {
        unknown:
          "a wrong Service range shows only in an Event at start-up, which has expired by now; kubemoor controller records it in time",
      };
}

export function checkRanges(ranges: readonly (Reading<string> & { readonly name: string })[]): TopicResult {
  const wrong = ranges.filter(({ value }) => value !== undefined && value !== CLUSTER_RANGE).map(({ name }) => name);
  const finding: Finding = {
    topic: "service-range",
    subject: "--service-cluster-ip-range",
    values: Object.fromEntries(ranges.flatMap(({ name, value }) => (value ? [[name, value]] : []))),
    replicas: wrong,
    consequence:
      "If the default ServiceCIDR or the kubernetes Service is ever deleted, this replica makes it again at the wrong address.",
    remedy: "Set that replica's --service-cluster-ip-range to the range of ServiceCIDR kubernetes.",
  };
  return { topic: "service-range", findings: wrong.length > 0 ? [finding] : [], unknown: unknownsOf(ranges) };
}
