// Reports the objects that a replica could not decrypt. All may fail alike, and then nothing else differs. It does no I/O.
// No Secret is written as a test, since one that a replica could not decrypt would break that replica's lists of Secrets.
import type { ObservedReplica } from "../observe/observe.js";
import type { Finding, TopicResult } from "../report.js";
import { unknownsOf } from "./compare.js";

export function checkDecryption(replicas: readonly Pick<ObservedReplica, "name" | "metrics">[]): TopicResult {
  const known = replicas.flatMap(({ name, metrics }) => (metrics.value ? { name, ...metrics.value } : []));
  const resources = new Set(known.flatMap(({ undecrypted }) => [...undecrypted.keys()]));
  const findings = [...resources].sort().map((resource): Finding => ({
    topic: "decryption",
    subject: resource,
    values: Object.fromEntries(
      known.map(({ name, undecrypted }) => [name, undecrypted.has(resource) ? "has failed" : "no failure"]),
    ),
    replicas: known.filter(({ undecrypted }) => undecrypted.has(resource)).map(({ name }) => name),
    consequence:
      "Reads have failed because an object could not be decrypted. That replica would not be ready after a restart.",
    remedy:
      "The replica's log names the object. Put the key that wrote it back into every replica's encryption file, or repair the KMS plugin. This finding then ends with the replica's next restart.",
  }));
  return {
    topic: "decryption",
    findings,
    unknown: unknownsOf(replicas.map(({ name, metrics }) => ({ name, ...metrics }))),
  };
}
