// A command asks every balancer for a report in this annotation of the APIServerReplica `report-request`.
import * as z from "zod";
import { StoredFormat } from "../../base/stored-format.js";
import { HOUR } from "../../base/time/clock.js";
import type { ObjectMeta } from "../objects.js";

const REQUEST_ANNOTATION = "kubemoor.io/report-request";
/** A balancer goes on counting its connections for at most this long. */
export const MAX_FOLLOW_MS = 24 * HOUR;

const fields = z.object({
  askedAt: z.iso.datetime(),
  /** Each balancer answers at a random moment within this time. */
  spreadMs: z.number().min(0).max(HOUR),
  /** For this long, a balancer reports again when its last connection to a drained replica has ended. */
  followMs: z.number().min(0).max(MAX_FOLLOW_MS),
});
const FORMAT = new StoredFormat(1, fields);

export type ReportRequest = z.output<typeof fields>;

export function reportRequestAnnotation(request: ReportRequest): Record<string, string> {
  return { [REQUEST_ANNOTATION]: JSON.stringify(FORMAT.withVersion(request)) };
}

/** A request that cannot be read gets no answer, and the command that made it names the silent nodes. */
export function readReportRequest({ annotations }: ObjectMeta): ReportRequest | undefined {
  return FORMAT.readJson(annotations?.[REQUEST_ANNOTATION] ?? "").value;
}
