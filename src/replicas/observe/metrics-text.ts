// Parses the few facts about a Kubernetes component that only its /metrics has.
import type { Labels } from "../../api/objects.js";

/** Calls are counted from the start of the process. A refusal is an answer too. */
export interface WebhookCalls {
  readonly answered: number;
  readonly failed: number;
}

export interface ComponentMetrics {
  readonly startedAt: number | undefined;
  readonly gates: Readonly<Record<string, "on" | "off">>;
  /** Each configuration file has the start of its SHA-256 here, or "none". Before 1.34 these hashes are not published. */
  readonly configurations: Labels;
  readonly leakedNodePorts: number;
  /** The keys are such as "validating policy.example.com" and "conversion widgets.example.com". */
  readonly webhooks: ReadonlyMap<string, WebhookCalls>;
  /** `apiServices` holds the replica's own verdict on each APIService, whatever the shared condition says. */
  readonly apiServices: Readonly<Record<string, "available" | "unavailable">>;
  /** The reads that failed to decrypt are counted by resource. */
  readonly undecrypted: ReadonlyMap<string, number>;
}

interface MetricSample {
  readonly labels: Partial<Labels>;
  readonly value: number;
}

type SamplesOf = (metric: string) => MetricSample[];

export const CONFIGURATIONS = ["encryption", "authentication", "authorization"];
export const HASH_CHARS = 12;
/** The conversions of lists are counted for all CRDs together, so they cannot show that two replicas called the same webhook. */
export const CONVERSION_OF_LISTS = "conversion of some CRD's lists";
/** An apiserver counts a call that got no answer under the first of these. A webhook's own 500 shows that it was reached. */
const FAILED_CALL_CODES = ["503", "400"];

export function readComponentMetrics(text: string): ComponentMetrics {
  const samples: SamplesOf = (metric) => samplesIn(text, metric);
  const [started] = samples("process_start_time_seconds");
  return {
    startedAt: started && Math.round(started.value) * 1000,
    gates: Object.fromEntries(
      samples("kubernetes_feature_enabled").map(({ labels, value }) => [labels.name, value ? "on" : "off"]),
    ),
    configurations: readHashes(samples),
    leakedNodePorts:
      samples("apiserver_nodeport_repair_port_errors_total").find(({ labels }) => labels.type === "leak")?.value ?? 0,
    webhooks: readWebhookCalls(samples),
    apiServices: Object.fromEntries(
      samples("aggregator_unavailable_apiservice").map(({ labels, value }) => [
        labels.name,
        value ? "unavailable" : "available",
      ]),
    ),
    undecrypted: readUndecrypted(samples),
  };
}

/** A page is tens of megabytes, in which the samples of one metric stand together. */
function samplesIn(text: string, metric: string): MetricSample[] {
  const heading = text.indexOf(`# TYPE ${metric.replace(/(?<=_seconds)_count$/, "")} `);
  if (heading < 0) return [];
  const end = text.indexOf("\n# ", heading);
  const block = text.slice(heading, end < 0 ? undefined : end);
  return Array.from(block.matchAll(new RegExp(`^${metric}(\\{.*\\})? (\\S+)$`, "gm")), ([, labels = "", value]) => ({
    labels: Object.fromEntries(Array.from(labels.matchAll(/(\w+)="([^"]*)"/g), ([, name, text]) => [name, text])),
    value: Number(value),
  }));
}

function readHashes(samples: SamplesOf): Labels {
  const of = (kind: string): MetricSample[] => samples(`apiserver_${kind}_config_controller_last_config_info`);
  const hashOf = (sample: MetricSample | undefined): string =>
    sample?.labels.hash?.replace("sha256:", "").slice(0, HASH_CHARS) ?? "none";
  return Object.fromEntries([
    ...CONFIGURATIONS.map((kind) => [kind, hashOf(of(kind)[0])]),
    ...of("manifest_admission").map((sample) => [`admission-${sample.labels.plugin}`, hashOf(sample)]),
  ]);
}

/** The counters of rejections and of failing open leave out a call that its client gave up, as one does whose packets are dropped. */
function readWebhookCalls(samples: SamplesOf): Map<string, WebhookCalls> {
  const calls = new Map<string, WebhookCalls>();
  const add = (webhook: string, outcome: keyof WebhookCalls, count: number): void => {
    const before = calls.get(webhook) ?? { answered: 0, failed: 0 };
    calls.set(webhook, { ...before, [outcome]: before[outcome] + count });
  };
  const nameOf = ({ type, name }: MetricSample["labels"]): string => `${type === "admit" ? "mutating" : type} ${name}`;
  for (const { labels, value } of samples("apiserver_admission_webhook_request_total"))
    add(nameOf(labels), FAILED_CALL_CODES.includes(labels.code ?? "") ? "failed" : "answered", value);
  // A webhook may refuse on purpose with one of those very codes.
  for (const { labels, value } of samples("apiserver_admission_webhook_rejection_count"))
    if (labels.error_type === "no_error" && FAILED_CALL_CODES.includes(labels.rejection_code ?? "")) {
      add(nameOf(labels), "failed", -value);
      add(nameOf(labels), "answered", value);
    }
  for (const { labels, value } of samples("apiserver_conversion_webhook_request_total"))
    add(CONVERSION_OF_LISTS, labels.result === "success" ? "answered" : "failed", value);
  for (const { labels, value } of samples("apiserver_crd_conversion_webhook_duration_seconds_count")) {
    const outcome = labels.succeeded === "true" ? "answered" : "failed";
    add(`conversion ${labels.crd_name}`, outcome, value);
    add(CONVERSION_OF_LISTS, outcome, -value);
  }
  return calls;
}

/** With two providers of one kind, the first fails on all that the second wrote. So a failure counts only if a request failed too. */
function readUndecrypted(samples: SamplesOf): Map<string, number> {
  const failures = samples("apiserver_storage_transformation_operations_total").filter(
    ({ labels }) => labels.transformation_type === "from_storage" && labels.status !== "OK",
  );
  const counts = new Map<string, number>();
  for (const { labels, value } of failures.length > 0 ? samples("apiserver_request_total") : []) {
    const resource = [labels.resource, labels.group].filter(Boolean).join(".");
    if (labels.code === "500" && failures.some((each) => each.labels.resource === resource))
      counts.set(resource, (counts.get(resource) ?? 0) + value);
  }
  return counts;
}
