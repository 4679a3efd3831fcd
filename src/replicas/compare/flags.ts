// Compares the replicas' flags, without those that may differ. It does no I/O.
import type { Labels } from "../../api/objects.js";
import { groupBy } from "../../base/collections.js";
import { formatDuration, parseDuration } from "../../base/time/duration.js";
import type { ReplicaFlags } from "../observe/flags.js";
import type { ObservedReplica } from "../observe/observe.js";
import type { Finding, TopicResult } from "../report.js";
import { compare } from "./compare.js";

const NOT_SET = "not set";
const HIDDEN = "(hidden)";
const OF_ONE_HOST =
  /^((advertise|bind)-address|external-hostname|secure-port|peer-advertise-.*|etcd-servers(-overrides)?|tls-sni-cert-key|cert-dir|v|vmodule|log(ging)?-.*)$/;
/** Feature gates and the emulated version have topics of their own. */
const COMPARED_ELSEWHERE = ["feature-gates", "emulated-version"];
/** The first of these lists wins or signs. Every other list is a set. */
const ORDERED = [
  "authorization-mode",
  "kubelet-preferred-address-types",
  "service-account-issuer",
  "service-cluster-ip-range",
];
const DURATION = /^(\d+(\.\d+)?(h|m|s|ms))+$/;
const SECRET_NAME = /passw|secret|token|credential|(^|[-_]|api)key$/i;
/** A gate or a resource may well have such a name. */
const LISTS_OF_SWITCHES = ["feature-gates", "runtime-config"];
/** A flag with a secret's name holds no secret if it is a path, a switch, a duration or a version. */
const HARMLESS_VALUE = /^(|\/.*|true|false|(\d+(h|m|s|ms))+|v\d\w*)$/;

type FlaggedReplica = Pick<ObservedReplica, "name" | "flags" | "version"> & {
  readonly client: { readonly endpoint: { readonly host: string } };
};

export function compareFlags(replicas: readonly FlaggedReplica[]): TopicResult {
  // One source has the defaults and the other has not, so they cannot be mixed.
  const countWith = (source: keyof ReplicaFlags): number =>
    replicas.filter(({ flags }) => flags.value?.[source]).length;
  const source = countWith("all") >= countWith("given") ? "all" : "given";
  const result = compare<FlaggedReplica>(
    {
      topic: "flags",
      read({ flags, client }) {
        const known = flags.value?.[source];
        if (known) return { value: comparable(known, client.endpoint.host) };
        return { unknown: flags.unknown ?? "only some replicas serve /flagz, and only others have a static pod" };
      },
      absent: NOT_SET,
      consequence: "What a request may do, and what becomes of it, depends on which replica answers.",
      remedy: "Give every replica the same value, and restart each with kubemoor maintain.",
    },
    replicas,
  );
  const findings = result.findings
    .filter((finding) => !mayBeChangedDefault(finding, replicas))
    .map((finding) => ({ ...finding, values: shownValues(finding) }));
  return { ...result, findings };
}

/** Two spellings of one value give the same text. */
export function canonicalValue(name: string, value: string): string {
  if (DURATION.test(value)) return formatDuration(parseDuration(value));
  if (/^(true|false)$/i.test(value)) return value.toLowerCase();
  // A password or a query may hold a comma.
  if (/:\/\/.*[@?#]/s.test(value)) return value;
  const items = value.split(",").map((item) => item.trim());
  return (ORDERED.includes(name) ? items : [...new Set(items)].sort()).join();
}

export function withoutSecrets(name: string, value: string): string {
  const keys = Array.from(value.matchAll(/(?:^|,)([^,=?]+)=/g), ([, key = ""]) => key);
  if (
    (SECRET_NAME.test(name) && !HARMLESS_VALUE.test(value)) ||
    (!LISTS_OF_SWITCHES.includes(name) && keys.some((key) => SECRET_NAME.test(key)))
  )
    return HIDDEN;
  return value.replace(/(?<=:\/\/)[^/]*@/g, `${HIDDEN}@`).replace(/(:\/\/[^?#]*[?#]).*/s, `$1${HIDDEN}`);
}

/** Returns the flags that the API objects hold, and that `wait` and a ControlPlane's spec are held against. */
export function publishableFlags({ all, given }: ReplicaFlags): Labels {
  const entries = Object.entries(all ?? given ?? {}).filter(([, value]) => value !== "");
  return Object.fromEntries(entries.map(([name, value]) => [name, withoutSecrets(name, canonicalValue(name, value))]));
}

/** An empty `wanted` means that the flag is not set. */
export function hasFlag(published: Labels, name: string, wanted: string): boolean {
  const actual = Object.hasOwn(published, name) ? published[name] : "";
  return actual === withoutSecrets(name, canonicalValue(name, wanted));
}

/** Each host may name its files as it likes, so of a path it counts only that there is one. */
function comparable(flags: Labels, ownHost: string): Labels {
  const shared = Object.entries(flags).filter(
    ([name, value]) => value !== "" && !OF_ONE_HOST.test(name) && !COMPARED_ELSEWHERE.includes(name),
  );
  const ownAddress = new RegExp(`(?<![\\w.])${ownHost.replaceAll(".", "\\.")}(?![\\w.])`, "g");
  const common = (value: string): string =>
    value.replace(/(?<=^|,|unix:\/\/)\/[^,]*/g, "a file").replace(ownAddress, "its own address");
  return Object.fromEntries(shared.map(([name, value]) => [name, common(canonicalValue(name, value))]));
}

/** Kubernetes and kubeadm both change their defaults, and such a difference splits the replicas exactly by their versions. */
function mayBeChangedDefault({ subject, values }: Finding, replicas: readonly FlaggedReplica[]): boolean {
  const compared = replicas.filter(({ name }) => name in values);
  if (compared.every(({ flags }) => flags.value?.given?.[subject] !== undefined)) return false;
  const versions = groupBy(compared, ({ version }) => `${version.value?.minor} ${version.value?.emulated}`);
  return (
    versions.length > 1 && versions.every((same) => same.every(({ name }) => values[name] === values[same[0].name]))
  );
}

function shownValues({ subject, values }: Finding): Labels {
  const distinct = [...new Set(Object.values(values))];
  const show = (value: string): string =>
    value === NOT_SET
      ? value
      : withoutSecrets(subject, value).replace(HIDDEN, `(hidden ${distinct.indexOf(value) + 1})`);
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [name, show(value)]));
}
