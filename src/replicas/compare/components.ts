// Compares the feature gates of kubelets and other components with those that the apiservers agree on.
import { groupBy } from "../../base/collections.js";
import { listSome } from "../../base/text.js";
import type { ComponentGates } from "../observe/components.js";
import type { ObservedReplica } from "../observe/observe.js";
import type { Finding, TopicResult } from "../report.js";

const MAX_NAMED = 3;

export function checkComponents(
  components: readonly ComponentGates[],
  replicas: readonly ObservedReplica[],
): TopicResult {
  const apiserverGates = replicas.flatMap(({ metrics }) => (metrics.value ? [metrics.value.gates] : []));
  const findings = Object.entries(apiserverGates[0] ?? {}).flatMap(([gate, value]): Finding[] => {
    const others = components.filter((each) => (each.value?.[gate] ?? value) !== value).map(({ name }) => name);
    if (others.length === 0 || apiserverGates.some((gates) => gates[gate] !== value)) return [];
    const values = { apiservers: value, [listSome(others, MAX_NAMED)]: value === "on" ? "off" : "on" };
    return [
      {
        topic: "components",
        subject: gate,
        values,
        replicas: [],
        consequence: "The API may accept a field that this component ignores, or drop one that it needs.",
        remedy: "Give that component the apiservers' feature gates and minor version.",
      },
    ];
  });
  const unread = groupBy(
    components.filter(({ unknown }) => unknown),
    ({ unknown = "" }) => unknown,
  );
  const unknown = unread.map(
    (same) =>
      `${listSome(
        same.map(({ name }) => name),
        MAX_NAMED,
      )}: ${same[0].unknown}`,
  );
  return {
    topic: "components",
    findings,
    unknown: apiserverGates.length > 0 ? unknown : ["the apiservers' own feature gates cannot be read"],
  };
}
