import { createHash } from "node:crypto";
import { hasStatusCode } from "../api/errors.js";
import type { ApiClient } from "./api-client.js";

/** The API refuses a longer note. */
const MAX_NOTE_BYTES = 1024;
/** The limit leaves room for the suffix of an Event's name within the API's 253 characters. */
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
  /** The occasion goes into the Event's name, so that the Event is not taken for an earlier one with the same words. */
  readonly occasion?: string;
}

/** The Event's name is a hash of its content, so the same report from every node, or twice from one, makes one Event. */
export async function recordEvent(
  api: ApiClient,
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
    if (!hasStatusCode(error, 409)) throw error;
  }
}

/** Events and Leases take exactly six decimals. */
export function microTime(time: Date): string {
  return time.toISOString().replace("Z", "000Z");
}
