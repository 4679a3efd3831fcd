// Turns what was read from one replica into its APIServerReplica's status. It does no I/O.
import type { ApiServerReplica } from "../../api/kubemoor.js";
import { publishableFlags } from "../compare/flags.js";
import type { ObservedReplica } from "../observe/observe.js";
import type { ProbedReplica } from "../observe/replica-list.js";

export type PublishedReplicaStatus = NonNullable<ApiServerReplica["status"]>;

/** A replica that is not ready keeps what was last known of it. */
export function replicaStatus(
  member: ProbedReplica,
  observed: ObservedReplica | undefined,
  before: PublishedReplicaStatus | undefined,
  now: number,
): PublishedReplicaStatus {
  const { name, state, certificate } = member;
  const since = before?.state === state ? before.since : timestamp(now);
  const common = {
    name,
    state,
    since,
    certificate: certificate
      ? { issuer: certificate.issuer, notAfter: certificate.notAfter, names: [...certificate.names] }
      : before?.certificate,
  };
  if (!observed) return { ...before, ...common };
  const metrics = observed.metrics.value;
  return {
    ...common,
    startedAt: metrics?.startedAt === undefined ? undefined : timestamp(metrics.startedAt),
    version: observed.version.value?.binary,
    emulatedVersion: observed.version.value?.emulated,
    featureGates:
      metrics && Object.fromEntries(Object.entries(metrics.gates).map(([gate, value]) => [gate, value === "on"])),
    flags: observed.flags.value && publishableFlags(observed.flags.value),
    apis:
      observed.served.value &&
      Object.fromEntries(
        Array.from(observed.served.value.resources, ([groupVersion, names]) => [groupVersion, [...names]]),
      ),
    storageVersions: observed.storage.value,
    serviceAccountKeys: observed.keyIds.value && [...observed.keyIds.value],
    configurations: metrics?.configurations,
    serviceRange: observed.range.value,
  };
}

/** The API keeps whole seconds. */
export function timestamp(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+Z$/, "Z");
}
