// Decides whether a replica that has been away is fit for its clients again.
import type { Session } from "../kube/session.js";
import { type Collected, Collector } from "./collector.js";
import type { ExpectedReplica, ProbedReplica } from "./observe/replica-list.js";
import { describeFinding, type Finding } from "./report.js";

/** `member` is undefined if the replica is not even listed. */
export function whyNotServing(
  name: string,
  member: Pick<ProbedReplica, "state" | "reason" | "isListed"> | undefined,
): string | undefined {
  if (member && member.state !== "ready") return `${name} is ${member.state} (${member.reason})`;
  return member?.isListed ? undefined : `${name} is not in the kubernetes endpoints`;
}

/** Reads every replica in full, so ask `whyNotServing` first. */
export async function whyDisagreeing(
  session: Session,
  replica: Required<Omit<ExpectedReplica, "range">>,
): Promise<string | undefined> {
  const collector = new Collector(session);
  const collected = await collector.collect({ known: [replica] }).finally(() => collector.close());
  const { host, port } = replica.endpoint;
  const member = collected.members.find(({ client }) => client.endpoint.host === host && client.endpoint.port === port);
  return whyNotServing(replica.name, member) ?? describeDisagreement(collected, member?.name ?? "");
}

export function describeDisagreement(
  { results, observations }: Pick<Collected, "results" | "observations">,
  name: string,
): string | undefined {
  const minorOf = (wanted: (other: string) => boolean): number[] =>
    observations.filter((each) => wanted(each.name)).flatMap(({ version }) => version.value?.minor ?? []);
  const [own] = minorOf((each) => each === name);
  if (own !== undefined && minorOf((each) => each !== name).some((minor) => Math.abs(minor - own) > 1))
    return `${name} is more than one minor version from another replica, which the version skew policy forbids`;
  const found = results.flatMap(({ findings }) => findings).find((each) => harmsClients(each, name));
  return found && `${name} differs from the others (${found.topic}, ${describeFinding(found)})`;
}

/** Versions, gates, APIs and configuration files must differ halfway through any rolling change. */
function harmsClients({ topic, subject, replicas, values }: Finding, name: string): boolean {
  if (!replicas.includes(name)) return false;
  switch (topic) {
    case "cluster":
    case "service-range":
    case "watch-caches":
      return true;
    case "reachability":
      return subject === "credentials";
    case "certificates":
      // A new CA reaches one replica first, and this machine's trust in it is a finding of its own.
      return subject !== "expiry" && subject !== "issuer";
    case "service-account-keys":
      // A new key does too. Only one that the replica lacks fails a client.
      return values[name] !== "trusted";
    default:
      return false;
  }
}
