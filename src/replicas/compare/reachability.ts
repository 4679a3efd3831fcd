// Compares the `kubernetes` endpoints, the identity Leases and the replicas that really answer. It does no I/O.
import { SECOND } from "../../base/time/clock.js";
import type { ProbedReplica, ReplicaList } from "../observe/replica-list.js";
import type { Reading } from "../../api/reading.js";
import type { IdentityLease } from "../observe/shared-objects.js";
import type { Finding, TopicResult } from "../report.js";

/** A replica renews its Lease every 10 s, so this allows for three missed renewals. */
const FRESH_MS = 40 * SECOND;

/** A Lease that has not been renewed for `forgetAfterMs` is taken for that of a replica that was removed. */
export function checkReachability(
  { members, listed }: ReplicaList,
  leases: Reading<readonly IdentityLease[]>,
  now: number,
  forgetAfterMs: number,
): TopicResult {
  const finding = (name: string, subject: string, value: string, consequence: string, remedy: string): Finding => ({
    topic: "reachability",
    subject,
    values: { [name]: value },
    replicas: [name],
    consequence,
    remedy,
  });
  const someAccept = members.some(({ state, rejectsCredentials }) => state === "ready" && !rejectsCredentials);
  const findings = members.flatMap(({ name, state, reason, isListed, rejectsCredentials }): Finding | Finding[] => {
    if (state === "unreachable" || state === "unready")
      return finding(
        name,
        state,
        reason,
        "This replica cannot serve this machine, and could not be compared.",
        state === "unready"
          ? "Look at that kube-apiserver's log, and at its etcd member."
          : "Check that this kube-apiserver runs, and the firewalls and routes to it.",
      );
    if (rejectsCredentials && someAccept)
      return finding(
        name,
        "credentials",
        "rejects what the others accept",
        "These credentials get 401 whenever this replica answers.",
        "Compare that replica's --client-ca-file, --service-account-key-file and token settings with the others'.",
      );
    if (state !== "ready" || isListed || !listed.value) return [];
    return finding(
      name,
      "unlisted",
      "is not in the kubernetes endpoints",
      "Pods and balancers do not find this replica.",
      "Check that replica's --advertise-address, --endpoint-reconciler-type and --etcd-servers.",
    );
  });

  const held = (leases.value ?? []).map(({ metadata, spec }) => ({
    lease: metadata.name,
    host: metadata.labels?.["kubernetes.io/hostname"] ?? metadata.name ?? "",
    ageMs: now - Date.parse(spec?.renewTime ?? ""),
  }));
  const recent = held.filter(({ ageMs }) => ageMs < forgetAfterMs).sort((a, b) => a.ageMs - b.ageMs);
  // A Lease has a hostname and no address. Leases that match no certificate are paired with the unnamed replicas by count.
  const isOf = (host: string, { name, certificate }: ProbedReplica): boolean =>
    [name, ...(certificate?.names ?? [])].some((each) => each.split(".")[0] === host.toLowerCase().split(".")[0]);
  const unnamed = members.filter((member) => !recent.some(({ host }) => isOf(host, member)));
  const unmatched = recent.filter(({ host }) => !members.some((member) => isOf(host, member))).slice(unnamed.length);
  for (const { host, lease, ageMs } of listed.value ? unmatched : []) {
    const value = ageMs < FRESH_MS ? "holds a Lease, but is not in the endpoints" : "has stopped renewing its Lease";
    findings.push(
      finding(
        host,
        "missing",
        value,
        "The control plane has a replica fewer than it had.",
        `Check that its host is on the network, that it runs, and its --advertise-address. If it was removed, run kubemoor forget, or delete Lease kube-system/${lease}.`,
      ),
    );
  }

  const running = members.filter(({ state, isListed }) => state === "ready" && isListed);
  const fresh = held.filter(({ ageMs }) => ageMs < FRESH_MS).length;
  if (held.length > 0 && fresh < running.length) {
    const withoutLease = running.filter(
      (member) => !held.some(({ host, ageMs }) => ageMs < FRESH_MS && isOf(host, member)),
    );
    for (const { name } of withoutLease)
      findings.push(
        finding(
          name,
          "identity",
          "may have no Lease of its own",
          "Replicas with one hostname share a Lease, and Kubernetes counts them as one.",
          "Give each replica its own hostname.",
        ),
      );
  }
  return {
    topic: "reachability",
    findings,
    unknown: [listed.unknown, leases.unknown].filter((why) => why !== undefined),
  };
}
