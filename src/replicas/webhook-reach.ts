// Gathers the evidence on webhooks for one comparison. The controller has the sample of its last round, and a command must take two.
import { foregroundClock, SECOND, sleep } from "../base/time/clock.js";
import { groupBy } from "../base/collections.js";
import type { ApiClient } from "../kube/api-client.js";
import { unknownsOf } from "./compare/compare.js";
import type { WebhookEvidence } from "./compare/webhooks.js";
import { type ObservedReplica, readMetrics } from "./observe/observe.js";
import { callWebhooks } from "./observe/webhook-calls.js";
import type { TopicResult } from "./report.js";

/** A command waits this long for calls to be counted, and only where some have failed before. */
const SAMPLE_GAP_MS = SECOND;

export interface ReachOptions {
  /** The evidence is kept from round to round. */
  readonly isContinuous?: boolean | undefined;
  readonly probe?: boolean | undefined;
  /** The controller has drained these replicas for these webhooks, so they get no calls that would show the fault. */
  readonly contained?:
    readonly { readonly address: string; readonly subject: string; readonly isOnTrial: boolean }[] | undefined;
}

export async function checkWebhooks(
  api: ApiClient,
  evidence: WebhookEvidence,
  observed: readonly ObservedReplica[],
  { isContinuous, probe, contained = [] }: ReachOptions,
): Promise<TopicResult> {
  evidence.take(observed, foregroundClock.now());
  const unknown = unknownsOf(observed.map(({ name, metrics }) => ({ name, ...metrics })));
  const hasFailures = observed.some(({ metrics }) =>
    [...(metrics.value?.webhooks.values() ?? [])].some(({ failed }) => failed > 0),
  );
  const trial = probe ? await callWebhooks(api, observed) : undefined;
  if (!isContinuous && (trial || hasFailures)) {
    if (!trial) await sleep(foregroundClock, SAMPLE_GAP_MS);
    const again = await Promise.all(observed.map(async (each) => ({ ...each, metrics: await readMetrics(each) })));
    evidence.take(again, foregroundClock.now());
  }
  const untried = [...new Set(trial?.webhooks)].filter((webhook) => !evidence.wasCalled(webhook));
  if (untried.length > 0 && unknown.length === 0)
    unknown.push(
      `--probe found no write that calls ${untried.join(", ")}, so ${untried.length > 1 ? "those are" : "that is"} not tried; it copies an existing object of the guarded kind, if there is one`,
    );
  const suspects = contained.flatMap(({ address, subject: webhook, isOnTrial }) => {
    const replica = observed.find((each) => each.address === address);
    const { answeredAt, failedAt } = evidence.outcomeOf(webhook, address);
    return replica && answeredAt <= failedAt ? { webhook, replica, isOnTrial } : [];
  });
  const stillContained = suspects.filter(({ isOnTrial }) => !isOnTrial);
  for (const { replica, webhook } of suspects.filter(({ isOnTrial }) => isOnTrial))
    unknown.push(
      `${replica.name} is on trial, and has not been seen to reach the webhook ${webhook} again; --probe tries it now`,
    );
  const failing = [
    ...(isContinuous ? [...evidence.proven, ...evidence.failingLately] : evidence.failingNow),
    ...stillContained,
    ...(trial?.unconverted ?? []),
  ];
  failing.sort((a, b) => a.webhook.localeCompare(b.webhook));
  const findings = groupBy(failing, ({ webhook }) => webhook).map((same) =>
    evidence.findingOf(
      same[0].webhook,
      [...new Set(same.map(({ replica }) => replica.name))],
      same.some((each) => stillContained.some((other) => other === each)),
    ),
  );
  const doubts = isContinuous || trial || findings.length > 0 ? [] : evidence.describeDoubts();
  return { topic: "webhooks", findings, unknown: [...unknown, ...(trial?.unknown ?? []), ...doubts] };
}
