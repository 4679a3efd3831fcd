// Serving certificates are compared by what clients need of them, since no two are the same.
import { isLoopback } from "../../base/address.js";
import { HOUR } from "../../base/time/clock.js";
import type { ProbedReplica } from "../observe/replica-list.js";
import type { Finding, TopicResult } from "../report.js";
import { compare } from "./compare.js";

/** Fourteen days leave time to notice and renew before clients are refused. */
const EXPIRY_WARNING_MS = 14 * 24 * HOUR;
/** kubemoor verifies a replica by the first of these names, and pods use the others. */
const ALWAYS_NEEDED = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"];
const RENEW =
  "On that replica's host, move apiserver.crt and .key aside, and run kubeadm init phase certs apiserver with the cluster's certSANs and CA.";

export function hasName(names: readonly string[], wanted: string): boolean {
  return names.includes(wanted) || (/[a-z]$/i.test(wanted) && names.includes(wanted.replace(/^[^.]+/, "*")));
}

export function subjectOfName(name: string): string {
  return `name ${name}`;
}

/** `alsoNeeded` are names that clients are known to use, such as the ClusterIP. */
export function checkCertificates(
  members: readonly ProbedReplica[],
  alsoNeeded: readonly string[],
  now: number,
): TopicResult {
  const all = members.flatMap(({ certificate, ...member }) => (certificate ? [{ ...member, ...certificate }] : []));
  const topic = "certificates";
  const findingFor = (
    subject: string,
    valueOf: (each: (typeof all)[number]) => string,
    wrong: typeof all,
    consequence: string,
    remedy: string,
  ): Finding[] => {
    const values = Object.fromEntries(all.map((each) => [each.name, valueOf(each)]));
    return wrong.length > 0
      ? [{ topic, subject, values, replicas: wrong.map(({ name }) => name), consequence, remedy }]
      : [];
  };
  const isOneReplicasName = (name: string): boolean =>
    members.some((each) => each.name === name || each.client.endpoint.host === name);
  // A name that two replicas have is meant for all.
  const shared = all
    .flatMap(({ names }) => [...new Set(names)])
    .filter((name, index, every) => every.indexOf(name) < index);
  const needed = new Set([
    ...ALWAYS_NEEDED,
    ...[...shared, ...alsoNeeded.filter((name) => !isLoopback(name))].filter((name) => !isOneReplicasName(name)),
  ]);
  const refused = "Clients that use this name refuse the replicas that lack it.";

  const issuers = compare(
    {
      topic,
      read: ({ issuer }: { issuer: string }) => ({ value: { issuer } }),
      consequence: "Clients that trust one issuer refuse the other.",
      remedy: RENEW,
    },
    all,
  );
  const untrusted = all.filter(({ state }) => state === "untrusted");
  const lacksOwn = all.filter(({ names, client, isListed }) => isListed && !hasName(names, client.endpoint.host));
  const findings = [
    ...issuers.findings,
    ...findingFor(
      "trust",
      ({ state, reason }) => (state === "untrusted" ? reason : "trusted"),
      untrusted,
      "Clients with this kubeconfig refuse the untrusted replica, and nothing else about it can be read.",
      RENEW,
    ),
    ...findingFor(
      "expiry",
      ({ notAfter }) => notAfter,
      all.filter(({ notAfter }) => Date.parse(notAfter) - now < EXPIRY_WARNING_MS),
      "Once a replica's certificate expires, every client refuses that replica.",
      "On that replica's host, run kubeadm certs renew apiserver.",
    ),
    ...findingFor("own address", (each) => (lacksOwn.includes(each) ? "missing" : "present"), lacksOwn, refused, RENEW),
    ...[...needed].sort().flatMap((name) =>
      findingFor(
        subjectOfName(name),
        ({ names }) => (hasName(names, name) ? "present" : "missing"),
        all.filter(({ names }) => !hasName(names, name)),
        refused,
        RENEW,
      ),
    ),
  ];
  return { topic, findings, unknown: [] };
}
