// Defines what `kubemoor replicas -o json` prints. That output only ever gains fields.

export const TOPICS = [
  "reachability",
  "cluster",
  "version",
  "feature-gates",
  "flags",
  "apis",
  "aggregated-apis",
  "webhooks",
  "storage-versions",
  "certificates",
  "client-cas",
  "service-account-keys",
  "configuration",
  "decryption",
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
  /** Each topic that could be read has a few words here, for the side-by-side table. */
  readonly facts: Partial<Record<Topic, string>>;
}

export interface Finding {
  readonly topic: Topic;
  /** The subject names what differs, such as a feature gate. --ignore matches it, so it is stable. */
  readonly subject: string;
  /** The keys are the replicas' names, or the Services or components that the finding is about. */
  readonly values: Readonly<Record<string, string>>;
  /** The replicas named are those that differ from the majority. If there is no majority, all are named. */
  readonly replicas: readonly string[];
  readonly consequence: string;
  readonly remedy: string;
}

export interface TopicSummary {
  readonly topic: Topic;
  readonly state: "agrees" | "differs" | "unknown";
  /** Each line says what could not be read, and why. */
  readonly unknown: readonly string[];
}

/** A TopicResult is what comparing the replicas on one topic gives. */
export interface TopicResult {
  readonly topic: Topic;
  readonly findings: readonly Finding[];
  readonly unknown: readonly string[];
}

export function describeFinding({ subject, values }: Pick<Finding, "subject" | "values">): string {
  return `${subject}: ${Object.entries(values)
    .map(([name, value]) => `${name} ${value}`)
    .join(", ")}`;
}
