// A balancer reports on its node in this annotation of the Node.
import * as z from "zod";
import { StoredFormat } from "../../base/stored-format.js";
import type { ObjectMeta } from "../objects.js";
import { type Episode, historyAnnotation } from "./history.js";

export const REPORT_ANNOTATION = "kubemoor.io/balancer";

/** Any kubelet can write this text, and it ends up on a terminal. */
const text = z.string().regex(/^[!-~]{1,300}$/);
const fields = z.object({
  balancerVersion: text,
  reportedAt: z.iso.datetime(),
  /** A balancer that runs and reaches the API has reported again by this time. */
  nextBy: z.iso.datetime(),
  /** Where the kubelet's kubeconfig points. */
  kubelet: z.enum(["balancer", "own apiserver", "elsewhere"]),
  listener: text.nullable(),
  /** The Service IP is null unless the balancer serves the `kubernetes` ClusterIP to programs on the host. */
  serviceIp: text.nullable(),
  /** The virtual address is null unless this node holds it. */
  virtualAddress: text.nullable().default(null),
  /** New connections go to this replica. */
  replica: text.nullable(),
  healthy: z.int(),
  unhealthy: z.array(z.object({ name: text, address: text })),
  /** `connections` counts those on the listener, the ClusterIP and the virtual address. It is null if conntrack cannot be read. */
  drained: z.array(z.object({ name: text, address: text, connections: z.int().nullable() })).default([]),
});
const FORMAT = new StoredFormat(1, fields);

export type BalancerReport = z.output<typeof fields>;

/** Gives the merge patch that puts the report on a Node, or with null removes it. Without `history`, the Node keeps its own. */
export function reportPatch(report: BalancerReport | null, history?: readonly Episode[]): object {
  const value = report && JSON.stringify(FORMAT.withVersion(report));
  return { metadata: { annotations: { [REPORT_ANNOTATION]: value, ...(history && historyAnnotation(history)) } } };
}

/** `error` completes a sentence that starts with the annotation's name. A Node without one gives neither field. */
export function readReport({ annotations }: ObjectMeta): { report?: BalancerReport; error?: string } {
  const text = annotations?.[REPORT_ANNOTATION];
  if (text === undefined) return {};
  const { value: report, fault } = FORMAT.readJson(text);
  return report ? { report } : { error: fault === "newer" ? "was written by a newer kubemoor" : "is not valid" };
}
