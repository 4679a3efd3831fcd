// Lists the topics on which replicas must simply be equal. A new such topic goes here, and into TOPICS in report.ts.
import { qualified } from "../observe/discovery.js";
import type { ObservedReplica, ObservedApis } from "../observe/observe.js";
import { mapReading } from "../../api/reading.js";
import type { Comparison } from "./compare.js";

/** Configuration hashes are published from this minor version on. */
const HASHES_SINCE = 34;

export const APIS: Comparison<ObservedApis> = {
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
    "Requests for these resources get 404 from some replicas, and the garbage collector or a namespace's deletion may take that for absence.",
  remedy:
    "Give every replica the same --runtime-config and --feature-gates. For a CRD or an aggregated API, look at the lagging replica's log and network.",
};

export const STORAGE_VERSIONS: Comparison<ObservedApis> = {
  topic: "storage-versions",
  read: ({ storage }) => storage,
  consequence:
    "An object is stored in the version of whichever replica wrote it last, so a storage migration would not hold.",
  remedy: "Finish the upgrade, and run kubemoor wait storage-versions before migrating.",
};

export const CLUSTERS: Comparison<ObservedReplica> = {
  topic: "cluster",
  read: ({ clusterId }) => mapReading(clusterId, (uid) => ({ "kube-system's UID": uid })),
  consequence: "These are different clusters, so a client that fails over sees other objects.",
  remedy: "Correct --etcd-servers and --etcd-prefix, or the list of servers.",
};

/** The collector treats the three above in ways of their own, and these all alike. */
export const COMPARISONS: readonly Comparison<ObservedReplica>[] = [
  {
    topic: "version",
    read: ({ version }) => mapReading(version, ({ binary, emulated }) => ({ binary, emulated })),
    consequence: "Defaults, validation and fields depend on which replica answers.",
    remedy: "Finish the upgrade or the rollback, and give every replica the same --emulated-version.",
  },
  {
    topic: "feature-gates",
    read: ({ metrics }) => mapReading(metrics, ({ gates }) => gates),
    consequence: "A field that one replica accepts, another may drop or refuse.",
    remedy: "Give every replica the same --feature-gates.",
  },
  {
    topic: "service-account-keys",
    read: ({ keyIds }) =>
      mapReading(keyIds, (ids) => Object.fromEntries(ids.map((id) => [`key ${id.slice(0, 12)}`, "trusted"]))),
    absent: "not trusted",
    consequence: "A token signed with such a key gets 401 from the replicas that do not trust it.",
    remedy:
      "Give every replica the same --service-account-key-file list. Copy sa.key and sa.pub from a replica of the majority.",
  },
  {
    topic: "configuration",
    read: ({ metrics, version }) =>
      (version.value?.minor ?? HASHES_SINCE) < HASHES_SINCE
        ? { unknown: `kube-apiserver publishes no configuration hashes before 1.${HASHES_SINCE}` }
        : mapReading(metrics, ({ configurations }) => configurations),
    consequence:
      "Replicas may admit different users. With another encryption key, one cannot read or even list the Secrets that another wrote.",
    remedy: "Copy the same file to every replica. These are hashes of the files, so even a comment makes them differ.",
  },
];
