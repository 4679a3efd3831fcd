import type { KubernetesObject } from "../api/calls.js";
import { hasStatusCode } from "../api/errors.js";
import { isForgotten, REPLICAS } from "../api/kubemoor.js";
import { withQuery } from "../api/request-path.js";
import type { ApiserverPool } from "../apiservers/pool.js";
import type { Backoff } from "../base/time/backoff.js";
import { type Cancel, jitter, MINUTE, SECOND, Timer } from "../base/time/clock.js";
import type { Problems } from "../daemon/problems.js";
import type { FailoverClient } from "../failover/client.js";
import { openBackgroundClient } from "./background.js";
import { Informer } from "./informer.js";

const DRAINED_REPLICAS = withQuery(REPLICAS, { fieldSelector: "spec.drained=true" });
/**
 * A list is read through etcd, so a replica that is drained for its stale cache cannot hide that for longer than this. A
 * cluster without the CRD or the permission is asked again as often.
 */
const RELIST_MS = 5 * MINUTE;
const RELIST_SPREAD = 0.2;
/** It is spread widely, since every node loses its watch at the same moment. */
const BACKOFF: Backoff = { firstMs: SECOND, maxMs: 64 * SECOND, spread: 0.9 };
/** This outlasts the longest pause, so that the pause alone is never reported. */
const STALE_AFTER_MS = 3 * MINUTE;
/** A replica that is starting refuses everyone for a moment, and that must not end a drain. This many tries take about a minute. */
const REFUSALS_TO_IGNORE = 6;

/** Follows which APIServerReplicas have `spec.drained` set. */
export class DrainWatcher {
  private informer: Informer<KubernetesObject> | undefined;
  private refusals = 0;
  private readonly restartTimer: Timer;

  /** `onChange` is given the names of those objects. A forgotten replica is drained too, so that one watch finds both. */
  constructor(
    private readonly client: FailoverClient,
    private readonly problems: Problems,
    private readonly onChange: (drained: ReadonlySet<string>, forgotten: ReadonlySet<string>) => void,
  ) {
    this.restartTimer = new Timer(client.clock);
    this.start();
  }

  close(): void {
    this.restartTimer.clear();
    this.informer?.close();
  }

  private start(): void {
    this.informer = new Informer(this.client, DRAINED_REPLICAS, {
      what: "drained APIServerReplicas",
      problems: this.problems,
      metadataOnly: true,
      // Discovery already reports credentials that are rejected.
      optional: [401, 403, 404],
      refusalBackoff: BACKOFF,
      staleAfterMs: STALE_AFTER_MS,
      // The collection may be quiet for longer than a watch lasts, so silence is no sign of a stall.
      watch: { backoff: BACKOFF, relistMs: RELIST_MS, stallTimeoutMs: 2 * RELIST_MS },
      onChange: () => this.publish(),
      onSettled: () => this.settled(),
    });
  }

  private settled(): void {
    const { failure, hasSynced } = this.informer ?? {};
    if (failure === undefined) {
      this.refusals = 0;
      return this.publish();
    }
    // Other failures, and rejected credentials, say nothing about which replicas are drained.
    if (!hasStatusCode(failure, 403, 404) || (hasSynced && this.refusals++ < REFUSALS_TO_IGNORE)) return;
    this.informer?.close();
    this.informer = undefined;
    this.publish();
    this.restartTimer.set(jitter(RELIST_MS, RELIST_SPREAD, this.client.random), () => this.start());
  }

  private publish(): void {
    const all = this.informer?.list().map(({ metadata = {} }) => metadata) ?? [];
    const namesOf = (forgotten: boolean): Set<string> =>
      new Set(all.filter((each) => isForgotten(each) === forgotten).map(({ name = "" }) => name));
    this.onChange(namesOf(false), namesOf(true));
  }
}

/** Keeps the pool told of drains, from when it has credentials and a healthy replica until the returned function is called. */
export function followDrains(pool: ApiserverPool, problems: Problems): Cancel {
  const { client, close } = openBackgroundClient(pool);
  let watcher: DrainWatcher | undefined;
  const startIfAble = (): void => {
    if (client.closed.aborted || !pool.isServing || !pool.identity?.anonymous) return;
    watcher ??= new DrainWatcher(client, problems, (drained, forgotten) => {
      pool.roster.setDrained(drained);
      pool.roster.setForgotten(forgotten);
    });
  };
  pool.picker.on("order", startIfAble);
  return () => {
    watcher?.close();
    close();
  };
}
