// What `kubemoor replicas -o json` prints. It only ever gains fields.
import { fitsPattern } from "../base/text.js";

export const TOPICS = [
  "reachability",
  "cluster",
  "version",
  "feature-gates",
  "apis",
  "storage-versions",
  "certificates",
  "service-account-keys",
  "configuration",
  "watch-caches",
  "service-range",
  "allocation",
  "tokens",
  "components",
] as const;
export type Topic = (typeof TOPICS)[number];

export type ReplicaState = "ready" | "unready" | "unreachable" | "untrusted";

export interface Report {
  /** There is no finding. Some topics may still be unknown. */
  readonly ok: boolean;
  readonly replicas: readonly ReplicaSummary[];
  readonly findings: readonly Finding[];
  readonly topics: readonly TopicSummary[];
}

export interface ReplicaSummary {
  readonly name: string;
  readonly address: string;
  readonly state: ReplicaState;
  /** A few words for each topic, where they are known. */
  readonly facts: Partial<Record<Topic, string>>;
}

export interface Finding {
  readonly topic: Topic;
  /** What it is about, such as a gate's name. */
  readonly subject: string;
  /** By replica, or by whatever else differs. */
  readonly values: Readonly<Record<string, string>>;
  /** The replicas that depart from the majority, or all of them if there is none. */
  readonly replicas: readonly string[];
  readonly consequence: string;
  readonly remedy: string;
}

export interface TopicSummary {
  readonly topic: Topic;
  readonly state: "agrees" | "differs" | "unknown";
  /** What could not be read, and why. */
  readonly unknown: readonly string[];
}

/** One check's result. */
export interface Checked {
  readonly topic: Topic;
  readonly findings: readonly Finding[];
  readonly unknown: readonly string[];
}

/** Something that was asked for. Not knowing is never the same as agreeing. */
export type Reading<T> =
  { readonly value: T; readonly unknown?: undefined } | { readonly value?: undefined; readonly unknown: string };

export function mapReading<T, U>(reading: Reading<T>, change: (value: T) => U): Reading<U> {
  return reading.unknown === undefined ? { value: change(reading.value) } : reading;
}

/** A pattern is a topic, or `topic/subject` in which * stands for anything. */
export function isIgnored(
  { topic, subject }: Pick<Finding, "topic" | "subject">,
  patterns: readonly string[],
): boolean {
  return patterns.some((pattern) => pattern === topic || fitsPattern(`${topic}/${subject}`, pattern));
}

export function describeFinding({ subject, values }: Pick<Finding, "subject" | "values">): string {
  return `${subject}: ${Object.entries(values)
    .map(([name, value]) => `${name} ${value}`)
    .join(", ")}`;
}
