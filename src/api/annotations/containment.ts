// The controller records in this annotation of an APIServerReplica why it has drained that replica.
import * as z from "zod";
import { StoredFormat } from "../../base/stored-format.js";
import type { ObjectMeta } from "../objects.js";

export const CONTAINMENT_ANNOTATION = "kubemoor.io/containment";

const fields = z.object({
  /** The topic and the subject are those of the finding that led to the drain. */
  topic: z.enum(["webhooks", "cluster"]),
  subject: z.string(),
  /** The reason completes a sentence that starts with "because". */
  reason: z.string(),
  /** The drain, or the trial, began at this time. */
  since: z.iso.datetime(),
  /** Only the trials that have failed are counted. */
  trials: z.int().min(0),
  /** The replica has its clients back. The record stays, so that a second drain lasts longer. */
  isOnTrial: z.boolean(),
});
const FORMAT = new StoredFormat(1, fields);

export type Containment = z.output<typeof fields>;

/** With null, a merge patch removes it. */
export function containmentAnnotation(containment: Containment | null): Record<string, string | null> {
  return { [CONTAINMENT_ANNOTATION]: containment && JSON.stringify(FORMAT.withVersion(containment)) };
}

/** One that cannot be read counts as none, so its drain looks like an operator's, which only an operator ends. */
export function readContainment({ annotations }: ObjectMeta): Containment | undefined {
  return FORMAT.readJson(annotations?.[CONTAINMENT_ANNOTATION] ?? "").value;
}

/** Gives the reason for a drain that is the controller's. Call it only for a replica that is drained. */
export function containmentInForce(metadata: ObjectMeta): Containment | undefined {
  const containment = readContainment(metadata);
  return containment?.isOnTrial ? undefined : containment;
}
