// Lists the topics on which replicas must simply be equal. A new such topic goes here, and into TOPICS in report.ts.
import { qualified } from "../observe/discovery.js";
import type { ObservedReplica, ObservedApis } from "../observe/observe.js";
import type { Labels } from "../../api/objects.js";
import { mapReading, type Reading } from "../../api/reading.js";
import { groupBy } from "../../base/collections.js";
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

const CLIENT_CAS: Comparison<ObservedReplica> = {
  topic: "client-cas",
  read: ({ clientCas }) =>
    mapReading(clientCas, (names) =>
      Object.fromEntries(
        groupBy(names, (name) => name).map(({ 0: name, length }) => [
          name,
          length > 1 ? `${length} accepted` : "accepted",
        ]),
      ),
    ),
  absent: "not accepted",
  consequence: "A client or a front proxy whose certificate is from such a CA gets 401 from the replicas that lack it.",
  remedy: "Give every replica the same certificates in --client-ca-file and --requestheader-client-ca-file.",
};

/** The collector treats the first three in ways of their own, and these all alike. */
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
  CLIENT_CAS,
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
    read: (replica) =>
      mapReading(hashesOf(replica), (hashes) =>
        Object.fromEntries(Object.entries(hashes).filter(([kind]) => kind !== "encryption")),
      ),
    absent: "none",
    consequence: "Replicas may admit different users, or different objects.",
    remedy: "Give every replica the same file. These are hashes of the files, so even a comment makes them differ.",
  },
  {
    topic: "configuration",
    read: (replica) => mapReading(hashesOf(replica), ({ encryption = "none" }) => ({ encryption })),
    consequence: "A replica that lacks a key cannot read, or even list, the Secrets that another wrote with it.",
    remedy:
      "Never copy one file over another: what a lost key wrote is lost too. Make one file with every key of every replica, and give that to all. Drop a key only after every object has been written again.",
  },
];

export function hashesOf({ metrics, version }: Pick<ObservedReplica, "metrics" | "version">): Reading<Labels> {
  return (version.value?.minor ?? HASHES_SINCE) < HASHES_SINCE
    ? { unknown: `kube-apiserver publishes no configuration hashes before 1.${HASHES_SINCE}` }
    : mapReading(metrics, ({ configurations }) => configurations);
}
