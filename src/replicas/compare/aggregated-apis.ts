// Finds an aggregated API that some replicas reach and others do not. It does no I/O.
import { mapReading } from "../../api/reading.js";
import type { ObservedReplica } from "../observe/observe.js";
import type { Finding, TopicResult } from "../report.js";
import { compare, type Comparison } from "./compare.js";

const API_SERVICES: Comparison<Pick<ObservedReplica, "metrics">> = {
  topic: "aggregated-apis",
  read: ({ metrics }) => mapReading(metrics, ({ apiServices }) => apiServices),
  consequence:
    "The replica that cannot reach it keeps marking this APIService unavailable, so the healthy replicas answer 503 for it too.",
  remedy:
    "A drain does not help. Repair that node's way to the APIService's Service (its firewall, CNI and service proxy), or stop its apiserver until you can.",
};

/** The replicas that cannot reach it are at fault, even if they are the majority. */
export function checkAggregatedApis(replicas: readonly Pick<ObservedReplica, "name" | "metrics">[]): TopicResult {
  const result = compare(API_SERVICES, replicas);
  const failing = ({ values }: Finding): string[] =>
    Object.keys(values).filter((name) => values[name] === "unavailable");
  return { ...result, findings: result.findings.map((each) => ({ ...each, replicas: failing(each) })) };
}

/** Discovery lacks what a replica cannot reach, and the remedy for a missing API would mislead. */
export function isExplainedBy({ findings }: TopicResult, { topic, subject }: Finding): boolean {
  const apiService = subject.replace(/^[^.]+\.(.*)\/(.*)$/, "$2.$1");
  return topic === "apis" && findings.some((each) => each.subject === apiService);
}
