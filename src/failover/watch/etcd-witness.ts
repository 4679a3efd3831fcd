// An apiserver that runs on through a restore of etcd keeps the lost history in its watch cache, and serves lists and watches from it.
// A list of one name at an exact version is read from etcd itself, and needs no permission but that to list.
import type { KubernetesObject } from "../../api/calls.js";
import type { Status } from "../../api/errors.js";
import { statusOf } from "../../api/refusal.js";
import { withQuery } from "../../api/request-path.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { readBytes } from "../../base/read-body.js";
import { AbortScope } from "../../base/signals.js";
import { SECOND } from "../../base/time/clock.js";
import type { CallLimits } from "../call.js";
import type { FailoverClient } from "../client.js";
import type { CachedHistory } from "../lost-histories.js";
import {
  describeUndone,
  ignoresSelector,
  isResultOf,
  type Metadata,
  selectorFor,
  type WatchPosition,
} from "./history.js";

/** An apiserver waits 3 s for a version that it lacks. */
const ANSWER_TIMEOUT_MS = 8 * SECOND;
/** etcd stores no larger object. */
const MAX_ANSWER_BYTES = 16 * 1024 * 1024;
/** Any name serves to learn whether etcd has reached a version. */
const ANY_NAME: Metadata = { name: "kubemoor" };

type ObjectAtVersion =
  { readonly version: string; readonly object: Metadata | undefined } | "future version" | "unknown";

/** Asks one replica, once: a failure leaves the question open until the next check, and the probes and the watch report its cause. */
export class EtcdWitness {
  constructor(
    private readonly client: FailoverClient,
    private readonly path: string,
    private readonly limits: Pick<CallLimits, "headers" | "signal">,
  ) {}

  /** Resolves to the evidence, if etcd's history has not passed through `position`. */
  async contradicts(replica: Replica, position: WatchPosition): Promise<string | undefined> {
    return evidenceAgainst(position, await this.readAt(replica, position));
  }

  /** Compares with etcd what a replica's own cache holds of the object that changed last. */
  async judgeCache(replica: Replica, { lastChange }: WatchPosition): Promise<CachedHistory> {
    const cached = await this.read(replica, lastChange, { resourceVersion: "0" });
    if (typeof cached === "string") return "unknown";
    const held = lastChange && { ...lastChange, ...cached.object, isDeletion: !cached.object };
    const position = { version: cached.version, lastChange: held };
    const then = await this.readAt(replica, position);
    if (then === "unknown") return "unknown";
    return evidenceAgainst(position, then) === undefined ? "current" : "lost";
  }

  private readAt(replica: Replica, { version, lastChange }: WatchPosition): Promise<ObjectAtVersion> {
    return this.read(replica, lastChange, { resourceVersion: version, resourceVersionMatch: "Exact" });
  }

  private async read(
    replica: Replica,
    object: Metadata = ANY_NAME,
    query: Record<string, string>,
  ): Promise<ObjectAtVersion> {
    const { client, limits } = this;
    const scope = new AbortScope(limits.signal);
    const cancelTimeout = client.clock.after(ANSWER_TIMEOUT_MS, () => scope.abort());
    try {
      const path = withQuery(this.path, { limit: 1, fieldSelector: selectorFor(this.path, object), ...query });
      const request = { path, headers: limits.headers, signal: scope.signal };
      const response = await client.transport
        .channelFor(replica, "read")
        .send(await client.credentials.current(), request);
      const [code = 0, body] = [response.statusCode, await readBytes(response, MAX_ANSWER_BYTES)];
      if (code !== 200) return isFutureVersion(statusOf(code, body)) ? "future version" : "unknown";
      const { metadata, items } = JSON.parse(body.toString()) as KubernetesObject & {
        items?: KubernetesObject[] | null;
      };
      return { version: metadata?.resourceVersion ?? "", object: items?.[0]?.metadata };
    } catch {
      return "unknown";
    } finally {
      cancelTimeout();
      scope.release();
    }
  }
}

function evidenceAgainst({ version, lastChange }: WatchPosition, then: ObjectAtVersion): string | undefined {
  if (then === "future version") return `etcd has not reached resourceVersion ${version}`;
  if (then === "unknown" || then.version !== version || !lastChange || ignoresSelector(lastChange, then.object))
    return undefined;
  return isResultOf(lastChange, then.object) ? undefined : describeUndone(lastChange, version);
}

/** Older apiservers pass etcd's own words on, with no reason. */
function isFutureVersion({ details, message = "" }: Status): boolean {
  return (
    details?.causes?.some(({ reason }) => reason === "ResourceVersionTooLarge") ?? message.includes("future revision")
  );
}
