// Runs `kubemoor replicas`. The controller takes the same steps on a timer, in publish/publisher.ts.
import { type ApiServerReplica, endpointsOf, REPLICAS } from "../api/kubemoor.js";
import { LostQuorumError } from "../kube/lost-quorum.js";
import type { Session } from "../kube/session.js";
import { type CollectOptions, Collector } from "./collector.js";
import { containedForWebhooks, type DrainInForce, drainsIn } from "./drains-in-force.js";
import { ReplicaLister } from "./observe/replica-list.js";
import { listIfAllowed } from "./observe/shared-objects.js";
import type { Finding, Report } from "./report.js";
import { summarise } from "./summary.js";

export async function compareOnce(
  session: Session,
  options: CollectOptions,
  ignore: readonly string[],
): Promise<Report & { readonly drains: readonly DrainInForce[] }> {
  const collector = new Collector(session);
  const compare = async (): Promise<Report & { drains: DrainInForce[] }> => {
    const { value: published = [] } = await listIfAllowed<ApiServerReplica>(session.api, REPLICAS);
    const collected = await collector.collect({
      ...options,
      candidates: endpointsOf(published),
      contained: containedForWebhooks(published),
    });
    return { ...summarise(collected, ignore), drains: drainsIn(published, collected.members) };
  };
  try {
    return await session.diagnosing(compare());
  } catch (error) {
    if (!(error instanceof LostQuorumError)) throw error;
    return { ...(await reportLostQuorum(session, options, error)), drains: [] };
  } finally {
    collector.close();
  }
}

async function reportLostQuorum(session: Session, { known }: CollectOptions, error: LostQuorumError): Promise<Report> {
  const lister = new ReplicaLister(session);
  const members = await lister.listKnown(known).finally(() => lister.close());
  const finding: Finding = {
    topic: "reachability",
    subject: "etcd quorum",
    values: Object.fromEntries(members.map(({ name, state, reason }) => [name, reason || state])),
    replicas: members.map(({ name }) => name),
    consequence: `${error.message}.`,
    remedy: "Bring a majority of etcd's members back. If they are gone for good, follow the runbook for a lost quorum.",
  };
  return summarise(
    { members, observations: [], results: [{ topic: "reachability", findings: [finding], unknown: [] }] },
    [],
  );
}
