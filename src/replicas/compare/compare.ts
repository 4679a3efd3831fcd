// Compares replicas item by item, for the topics in comparisons.ts. It does no I/O.
import { groupBy } from "../../base/collections.js";
import type { Reading } from "../../api/reading.js";
import type { Finding, Topic, TopicResult } from "../report.js";

type ComparedItems = Readonly<Record<string, string>>;

export interface Comparison<Observed> {
  readonly topic: Topic;
  read(replica: Observed): Reading<ComparedItems>;
  /** An item that a replica lacks has this value. Without one, the item is compared only among the replicas that have it. */
  readonly absent?: string;
  readonly consequence: string;
  readonly remedy: string;
}

export function compare<Observed>(
  comparison: Comparison<Observed>,
  replicas: readonly (Observed & { readonly name: string })[],
): TopicResult {
  const { topic, read, absent, consequence, remedy } = comparison;
  const readings = replicas.map((replica) => ({ name: replica.name, ...read(replica) }));
  const subjects = [...new Set(readings.flatMap(({ value }) => Object.keys(value ?? {})))].sort();
  const findings = subjects.flatMap((subject): Finding[] => {
    const known = readings.flatMap(({ name, value: items }) => {
      const value = items && (Object.hasOwn(items, subject) ? items[subject] : absent);
      return value === undefined ? [] : [[name, value] as const];
    });
    const differing = outsideMajority(known);
    return differing.length > 0
      ? [{ topic, subject, values: Object.fromEntries(known), replicas: differing, consequence, remedy }]
      : [];
  });
  return { topic, findings, unknown: unknownsOf(readings) };
}

/** Gives one line for each distinct cause, with the replicas that it holds for. */
export function unknownsOf(readings: readonly { readonly name: string; readonly unknown?: string }[]): string[] {
  return groupBy(
    readings.filter(({ unknown }) => unknown !== undefined),
    ({ unknown = "" }) => unknown,
  ).map((same) => `${same.map(({ name }) => name).join(", ")}: ${same[0].unknown}`);
}

function outsideMajority(values: readonly (readonly [name: string, value: string])[]): string[] {
  const [largest = [], ...others] = groupBy(values, ([, value]) => value).sort((a, b) => b.length - a.length);
  const isTie = others[0]?.length === largest.length;
  return (isTie ? values : others.flat()).map(([name]) => name);
}
