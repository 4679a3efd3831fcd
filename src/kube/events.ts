import { createHash } from "node:crypto";
import { ApiError } from "../api/errors.js";
import type { Cluster } from "../client/types.js";

/** The API's limit for an Event's note. */
const MAX_NOTE_BYTES = 1024;
/** Leaves room for the suffix within the API's 253 characters. */
const MAX_NAME_CHARS = 200;

export interface InvolvedObject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly name: string;
  readonly namespace?: string;
  readonly uid?: string;
}

export interface EventContent {
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly note: string;
  /** Tells it from an earlier one with the same words, which it would otherwise be taken for. */
  readonly occasion?: string;
}

/** Its name comes from its content, so when every node reports the same thing, or one does so twice, there is one Event. */
export async function recordEvent(
  api: Cluster,
  reporter: "proxy" | "controller",
  regarding: InvolvedObject,
  { type, reason, note, occasion }: EventContent,
): Promise<void> {
  const digest = createHash("sha256").update(JSON.stringify([regarding, reason, note, occasion]));
  const stem = regarding.name.slice(0, MAX_NAME_CHARS).replace(/[.-]+$/, "");
  const { read } = new TextEncoder().encodeInto(note, new Uint8Array(MAX_NOTE_BYTES));
  try {
    await api.create(
      `/apis/events.k8s.io/v1/namespaces/${encodeURIComponent(regarding.namespace ?? "default")}/events`,
      {
        metadata: { name: `${stem}.${digest.digest("hex").slice(0, 16)}` },
        eventTime: microTime(new Date()),
        reportingController: `kubemoor.io/${reporter}`,
        reportingInstance: `kubemoor-${reporter}`,
        action: "Reconcile",
        regarding,
        type,
        reason,
        note: note.slice(0, read),
      },
    );
  } catch (error) {
    if (!(error instanceof ApiError && error.code === 409)) throw error;
  }
}

/** Events and Leases take exactly six decimals. */
export function microTime(time: Date): string {
  return time.toISOString().replace("Z", "000Z");
}
