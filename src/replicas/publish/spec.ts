// Checks every known replica against the ControlPlane's spec, and one that is away by what it last had. It does no I/O.
import type { ControlPlane, PublishedFinding } from "../../api/kubemoor.js";
import { storedIp } from "../../base/subnet.js";
import { hasName } from "../compare/certificates.js";
import { hasFlag, withoutSecrets } from "../compare/flags.js";
import type { PublishedReplicaStatus } from "./replica-status.js";

/** `holds` gives undefined if the replica's status lacks the field. */
type SpecRule = [subject: string, holds: (status: PublishedReplicaStatus) => boolean | undefined];

export function checkSpec(
  spec: NonNullable<ControlPlane["spec"]>,
  replicas: readonly PublishedReplicaStatus[],
): { findings: PublishedFinding[]; unknown: string[] } {
  const rules: SpecRule[] = [
    ...Object.entries(spec.featureGates ?? {}).map(([gate, on]): SpecRule => [
      `${gate}=${on}`,
      ({ featureGates }) => featureGates && (featureGates[gate] ?? false) === on,
    ]),
    ...Object.entries(spec.flags ?? {}).map(([written, value]): SpecRule => {
      const name = written.replace(/^-+/, "");
      return [`--${name}=${withoutSecrets(name, value)}`, ({ flags }) => flags && hasFlag(flags, name, value)];
    }),
    ...(spec.certificateNames ?? []).map((name): SpecRule => [
      `certificate name ${name}`,
      ({ certificate }) => certificate && hasName(certificate.names, storedIp(name) ?? name),
    ]),
  ];
  const prefix = spec.version?.replace(/^v/, "").split(".");
  if (prefix)
    rules.push([
      `version ${spec.version}`,
      ({ version }) =>
        version ? prefix.every((part, index) => version.slice(1).split(/[.+-]/)[index] === part) : undefined,
    ]);

  const namesWhere = (holds: SpecRule[1], result: boolean | undefined): string[] =>
    replicas.filter((each) => holds(each) === result).map(({ name }) => name);
  return {
    findings: rules.flatMap(([subject, holds]) => {
      const lacking = namesWhere(holds, false);
      return lacking.length > 0
        ? [
            {
              topic: "spec",
              subject,
              replicas: lacking,
              message: `${subject} does not hold on ${lacking.join(", ")}`,
              remedy: "Change those replicas, or the ControlPlane's spec.",
            },
          ]
        : [];
    }),
    unknown: rules.flatMap(([subject, holds]) =>
      namesWhere(holds, undefined).map((name) => `${subject} cannot be read on ${name}`),
    ),
  };
}
