// Serving certificates are compared by what clients need of them, since no two are the same.
import { isLoopback } from "../../base/address.js";
import { HOUR } from "../../base/time/clock.js";
import type { Member } from "../observe/members.js";
import type { Checked, Finding } from "../report.js";
import { compare } from "./compare.js";

/** Time to notice and renew before clients are refused. */
const EXPIRY_WARNING_MS = 14 * 24 * HOUR;
/** kubemoor verifies a replica by the first, and pods by the others. */
const ALWAYS_NEEDED = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"];
const RENEW =
  "Move apiserver.crt and .key aside, and run kubeadm init phase certs apiserver with the cluster's certSANs and CA.";

export function hasName(names: readonly string[], wanted: string): boolean {
  return names.includes(wanted) || (/[a-z]$/i.test(wanted) && names.includes(wanted.replace(/^[^.]+/, "*")));
}

/** `alsoNeeded` are names that clients are known to use, such as the ClusterIP. */
export function checkCertificates(members: readonly Member[], alsoNeeded: readonly string[], now: number): Checked {
  const all = members.flatMap(({ certificate, ...member }) => (certificate ? [{ ...member, ...certificate }] : []));
  const topic = "certificates";
  const flag = (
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
  const isSomeonesOwn = (name: string): boolean =>
    members.some((each) => each.name === name || each.line.endpoint.host === name);
  // A name that two replicas have is meant for all.
  const shared = all
    .flatMap(({ names }) => [...new Set(names)])
    .filter((name, index, every) => every.indexOf(name) < index);
  const needed = new Set([
    ...ALWAYS_NEEDED,
    ...[...shared, ...alsoNeeded.filter((name) => !isLoopback(name))].filter((name) => !isSomeonesOwn(name)),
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
  const lacksOwn = all.filter(({ names, line, isListed }) => isListed && !hasName(names, line.endpoint.host));
  const findings = [
    ...issuers.findings,
    ...flag(
      "trust",
      ({ state, reason }) => (state === "untrusted" ? reason : "trusted"),
      untrusted,
      "Clients with this kubeconfig refuse it, and nothing else about it can be read.",
      RENEW,
    ),
    ...flag(
      "expiry",
      ({ notAfter }) => notAfter,
      all.filter(({ notAfter }) => Date.parse(notAfter) - now < EXPIRY_WARNING_MS),
      "From then on every client refuses it.",
      "Run kubeadm certs renew apiserver.",
    ),
    ...flag("own address", (each) => (lacksOwn.includes(each) ? "missing" : "present"), lacksOwn, refused, RENEW),
    ...[...needed].sort().flatMap((name) =>
      flag(
        `name ${name}`,
        ({ names }) => (hasName(names, name) ? "present" : "missing"),
        all.filter(({ names }) => !hasName(names, name)),
        refused,
        RENEW,
      ),
    ),
  ];
  return { topic, findings, unknown: [] };
}
