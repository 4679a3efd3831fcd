// The topics on which replicas are compared item by item. It does no I/O.
import { groupBy } from "../../base/collections.js";
import { qualified } from "../observe/discovery.js";
import type { Apis, Observation } from "../observe/observe.js";
import { type Checked, type Finding, mapReading, type Reading, type Topic } from "../report.js";

/** Configuration hashes are published from this minor version on. */
const HASHES_SINCE = 34;

type Items = Readonly<Record<string, string>>;

export interface Comparison<Seen> {
  readonly topic: Topic;
  read(replica: Seen): Reading<Items>;
  /** The value of an item that a replica lacks. Without one, it is compared only among those that have it. */
  readonly absent?: string;
  readonly consequence: string;
  readonly remedy: string;
}

export const APIS: Comparison<Apis> = {
  topic: "apis",
  read: ({ served }) =>
    mapReading(served, ({ resources }) =>
      Object.fromEntries(
        [...resources].flatMap(([groupVersion, names]) =>
          names.map((name) => [`${qualified(name, groupVersion)}/${groupVersion.split("/").at(-1)}`, "served"]),
        ),
      ),
    ),
  absent: "not served",
  consequence:
    "Requests for these get 404 from some replicas, and the garbage collector or a namespace's deletion may take that for absence.",
  remedy:
    "Give all the same --runtime-config and gates. For a CRD or an aggregated API, look at the lagging replica's log and network.",
};

export const STORAGE_VERSIONS: Comparison<Apis> = {
  topic: "storage-versions",
  read: ({ storage }) => storage,
  consequence:
    "An object is stored in the version of whichever replica wrote it last, so a storage migration would not hold.",
  remedy: "Finish the upgrade, and run kubemoor wait storage-versions before migrating.",
};

export const COMPARISONS: readonly Comparison<Observation>[] = [
  {
    topic: "cluster",
    read: ({ clusterId }) => mapReading(clusterId, (uid) => ({ "kube-system's UID": uid })),
    consequence: "These are different clusters, so a client that fails over sees other objects.",
    remedy: "Correct --etcd-servers and --etcd-prefix, or the list of servers.",
  },
  {
    topic: "version",
    read: ({ version }) => mapReading(version, ({ binary, emulated }) => ({ binary, emulated })),
    consequence: "Defaults, validation and fields depend on which replica answers.",
    remedy: "Finish the upgrade or the rollback, and give all the same --emulated-version.",
  },
  {
    topic: "feature-gates",
    read: ({ exposed }) => mapReading(exposed, ({ gates }) => gates),
    consequence: "A field that one replica accepts, another may drop or refuse.",
    remedy: "Give all the same --feature-gates.",
  },
  APIS,
  STORAGE_VERSIONS,
  {
    topic: "service-account-keys",
    read: ({ keyIds }) =>
      mapReading(keyIds, (ids) => Object.fromEntries(ids.map((id) => [`key ${id.slice(0, 12)}`, "trusted"]))),
    absent: "not trusted",
    consequence: "A token signed with such a key gets 401 from the replicas that do not trust it.",
    remedy: "Give all the same --service-account-key-file list. Copy sa.key and sa.pub from a replica of the majority.",
  },
  {
    topic: "configuration",
    read: ({ exposed, version }) =>
      (version.value?.minor ?? HASHES_SINCE) < HASHES_SINCE
        ? { unknown: `it publishes no configuration hashes before 1.${HASHES_SINCE}` }
        : mapReading(exposed, ({ configurations }) => configurations),
    consequence:
      "Replicas may admit different users. With another encryption key, one cannot read or even list the Secrets that another wrote.",
    remedy: "Copy the same file to all. These are hashes of the files, so even a comment makes them differ.",
  },
];

export function compare<Seen>(
  comparison: Comparison<Seen>,
  replicas: readonly (Seen & { readonly name: string })[],
): Checked {
  const { topic, read, absent, consequence, remedy } = comparison;
  const readings = replicas.map((replica) => ({ name: replica.name, ...read(replica) }));
  const subjects = [...new Set(readings.flatMap(({ value }) => Object.keys(value ?? {})))].sort();
  const findings = subjects.flatMap((subject): Finding[] => {
    const known = readings.flatMap(({ name, value: items }) => {
      const value = items && (Object.hasOwn(items, subject) ? items[subject] : absent);
      return value === undefined ? [] : [[name, value] as const];
    });
    const departing = dissenters(known);
    return departing.length > 0
      ? [{ topic, subject, values: Object.fromEntries(known), replicas: departing, consequence, remedy }]
      : [];
  });
  return { topic, findings, unknown: unknownsOf(readings) };
}

/** One line for each distinct cause, with the replicas that it holds for. */
export function unknownsOf(readings: readonly { readonly name: string; readonly unknown?: string }[]): string[] {
  return groupBy(
    readings.filter(({ unknown }) => unknown !== undefined),
    ({ unknown = "" }) => unknown,
  ).map((same) => `${same.map(({ name }) => name).join(", ")}: ${same[0].unknown}`);
}

function dissenters(values: readonly (readonly [name: string, value: string])[]): string[] {
  const [largest = [], ...others] = groupBy(values, ([, value]) => value).sort((a, b) => b.length - a.length);
  const isTie = others[0]?.length === largest.length;
  return (isTie ? values : others.flat()).map(([name]) => name);
}
