// Runs `kubemoor replicas`. The controller takes the same steps on a timer, in publish/publisher.ts.
import { type ApiServerReplica, endpointsOf, REPLICAS } from "../api/kubemoor.js";
import type { Session } from "../kube/session.js";
import { type CollectOptions, Collector } from "./collector.js";
import { type DrainInForce, drainsIn } from "./drains-in-force.js";
import { listIfAllowed } from "./observe/shared-objects.js";
import type { Report } from "./report.js";
import { summarise } from "./summary.js";

export async function compareOnce(
  session: Session,
  options: CollectOptions,
  ignore: readonly string[],
): Promise<Report & { readonly drains: readonly DrainInForce[] }> {
  const collector = new Collector(session);
  try {
    const { value: published = [] } = await listIfAllowed<ApiServerReplica>(session.api, REPLICAS);
    const collected = await collector.collect({ ...options, candidates: endpointsOf(published) });
    return { ...summarise(collected, ignore), drains: drainsIn(published, collected.members) };
  } finally {
    collector.close();
  }
}
