// Finds out whether the cluster still has the history that a watch has seen. After etcd is restored from a snapshot it does not,
// and an apiserver then accepts a watch from the old resourceVersion as if nothing had happened.
import type { KubernetesObject, List, WatchEvent } from "../../api/calls.js";
import { ApiError } from "../../api/errors.js";
import { withQuery } from "../../api/request-path.js";
import type { CallLimits } from "../call.js";
import type { FailoverClient } from "../client.js";
import { succeed } from "../retry.js";

export type Metadata = NonNullable<KubernetesObject["metadata"]>;

export interface WatchPosition {
  readonly version: string;
  /** `lastChange` is the collection's latest change up to `version`, which a restore would be the first to undo. */
  readonly lastChange?: (Metadata & { readonly isDeletion: boolean }) | undefined;
  /** The version is that of a list from a watch cache, and nothing has been seen since. */
  readonly isFromCache?: boolean;
}

/** The error for a replaced history has the code 410 Gone, since every client answers that by listing again. */
export class HistoryReplacedError extends ApiError {
  constructor(path: string, evidence: string, replica: string) {
    const message = `the cluster's history has been replaced, as by a restore of etcd, so it is listed again: ${evidence}`;
    super(`watch ${path.split("?")[0]}`, { code: 410, reason: "Expired", message }, replica);
  }
}

/** The fields are copied, since the consumer is handed the object and may change it. */
export function changeOf({ type, object }: WatchEvent<KubernetesObject>): WatchPosition["lastChange"] {
  const { name, namespace, uid, resourceVersion } = object.metadata ?? {};
  return { name, namespace, uid, resourceVersion, isDeletion: type === "DELETED" };
}

export function positionAfter({ items, resourceVersion: version }: List<KubernetesObject>): WatchPosition {
  const versionOf = (object: KubernetesObject | undefined): number => Number(object?.metadata?.resourceVersion) || 0;
  const object = items.reduce((newest, each) => (versionOf(each) > versionOf(newest) ? each : newest), items[0] ?? {});
  return { version, lastChange: versionOf(object) > 0 ? changeOf({ type: "ADDED", object }) : undefined };
}

/** Versions are etcd's revisions. An aggregated API's may be anything, and are then taken on trust. */
export function isOlder(version: string, than: string): boolean {
  return /^\d+$/.test(version) && /^\d+$/.test(than) && BigInt(version) < BigInt(than);
}

/** Rejects with a HistoryReplacedError if the cluster's history has not passed through `position`. It reads at most one object, twice. */
export async function verifyHistory(
  client: FailoverClient,
  path: string,
  { version, lastChange }: WatchPosition,
  limits: CallLimits,
): Promise<void> {
  const narrowed = withQuery(path, { limit: 1, fieldSelector: lastChange && selectorFor(path, lastChange) });
  const now = await readOne(client, narrowed, limits);
  if (!now) return;
  const replaced = (evidence: string): HistoryReplacedError => new HistoryReplacedError(path, evidence, now.replica);
  if (isOlder(now.version, version)) throw replaced(`its resourceVersion went back from ${version} to ${now.version}`);
  if (!lastChange || isResultOf(lastChange, now.object)) return;
  if (ignoresSelector(lastChange, now.object)) return;

  // The object may have changed in the ordinary way since `version`. Then only the state at `version` can tell.
  const mayHaveChanged = !now.object || !isOlder(now.object.resourceVersion ?? "", version);
  const exact = withQuery(narrowed, { resourceVersion: version, resourceVersionMatch: "Exact" });
  const then = mayHaveChanged ? await readOne(client, exact, limits) : now;
  if (then && !isResultOf(lastChange, then.object)) throw replaced(describeUndone(lastChange, version));
}

export function describeUndone({ name, resourceVersion }: Metadata, version: string): string {
  return `the change to ${name} at resourceVersion ${resourceVersion} is no longer the last up to ${version}`;
}

/** An aggregated API may answer with any object. */
export function ignoresSelector(wanted: Metadata, answer: Metadata | undefined): boolean {
  return answer !== undefined && (answer.name !== wanted.name || answer.namespace !== wanted.namespace);
}

export function isResultOf(change: NonNullable<WatchPosition["lastChange"]>, object: Metadata | undefined): boolean {
  if (change.isDeletion) return !object;
  return object !== undefined && object.uid === change.uid && object.resourceVersion === change.resourceVersion;
}

/** With both fields, the apiserver reads one key. */
export function selectorFor(path: string, { name = "", namespace }: Metadata): string {
  const own = new URLSearchParams(path.split("?")[1]).get("fieldSelector");
  const terms = [
    own,
    `metadata.name=${name.replace(/[\\,=]/g, "\\$&")}`,
    namespace && `metadata.namespace=${namespace}`,
  ];
  return terms.filter(Boolean).join(",");
}

/** Resolves to undefined if it cannot be known: the version is compacted, or the client may watch but not list. */
async function readOne(
  client: FailoverClient,
  path: string,
  limits: CallLimits,
): Promise<{ version: string; object: Metadata | undefined; replica: string } | undefined> {
  try {
    const { body, replica } = await succeed(
      client,
      { method: "GET", path, headers: limits.headers, kind: "read" },
      limits,
    );
    const { metadata, items } = JSON.parse(body.toString()) as KubernetesObject & { items?: KubernetesObject[] | null };
    return { version: metadata?.resourceVersion ?? "", object: items?.[0]?.metadata, replica: replica.address };
  } catch (error) {
    if (error instanceof ApiError && error.code < 500 && error.code !== 429) return undefined;
    throw error;
  }
}
