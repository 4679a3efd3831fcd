import { once } from "node:events";
import * as z from "zod";
import { Channel } from "../api/channel.js";
import { REPLICAS } from "../api/kubemoor.js";
import type { Endpoint } from "../base/address.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import { jitter, MINUTE, SECOND, systemClock } from "../base/time/clock.js";
import type { Identity } from "../kubeconfig/credentials.js";
import type { ApiProber } from "../apiservers/health/api-prober.js";
import type { Lookup } from "../apiservers/discovery/lookups.js";

const DRAINED = `${REPLICAS}?fieldSelector=spec.drained%3Dtrue`;
/** How long one wait for a change lasts, and how often a cluster without the CRD or the right is asked again. */
const QUIET_MS = 5 * MINUTE;
/** After a change or a failure. It is spread widely, since every node hears of a change at once. */
const PAUSE_MS = SECOND;
/** Looking for a healthy replica again sends nothing. */
const NO_INFORMANT_MS = 10 * SECOND;
const MAX_FAILURE_DOUBLINGS = 6;

const list = z.object({
  metadata: z.object({ resourceVersion: z.string() }),
  items: z.array(z.object({ metadata: z.object({ name: z.string() }) })).nullish(),
});

const LOOKUP: Lookup<z.output<typeof list>> = {
  // With no version it is read through etcd, so a replica that is drained for its stale cache cannot hide that for long.
  path: DRAINED,
  accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
  isOptional: true,
  parse: (body) => [list.parse(body)],
};

export interface Informant {
  readonly endpoint: Endpoint;
  readonly knownAs: string | undefined;
  readonly prober: ApiProber;
  readonly identity: Identity | undefined;
}

/** Follows which replicas an operator has drained. It lists them, and then waits on a watch for a reason to list again. */
export class Drains {
  private waiting: { readonly endpoint: Endpoint; readonly stop: AbortController } | undefined;
  private line: { readonly endpoint: Endpoint; readonly channel: Channel } | undefined;
  private hasInformant = false;
  private wasServed = false;
  private failures = 0;
  private readonly task = new PeriodicTask(systemClock, () => this.turn());

  /** `onChange` is given the drained replicas' object names. */
  constructor(
    private readonly findInformant: () => Informant | undefined,
    private readonly onChange: (names: ReadonlySet<string>) => void,
  ) {}

  /** Call it when a replica becomes healthy or is out, or the credentials change. An open watch would hold up a replica's shutdown. */
  reconsider(out?: Endpoint): void {
    if (out && out === this.waiting?.endpoint) this.waiting.stop.abort();
    if (!this.hasInformant) void this.task.run();
  }

  close(): void {
    void this.task.stop();
    this.waiting?.stop.abort();
    this.line?.channel.disconnect();
  }

  private async turn(): Promise<number> {
    const informant = this.findInformant();
    this.hasInformant = informant?.identity?.anonymous !== undefined;
    if (!informant || !this.hasInformant) return NO_INFORMANT_MS;
    const stop = new AbortController();
    this.waiting = { endpoint: informant.endpoint, stop };
    try {
      const [found] = (await informant.prober.lookUp([LOOKUP])) ?? [];
      // One replica's rejection of the credentials says nothing about drains.
      if (informant.prober.rejectsCredentials) throw new Error("the credentials were rejected");
      // A replica that is starting refuses everyone for a moment, and that must not end a drain.
      if (!found && this.wasServed && this.failures < MAX_FAILURE_DOUBLINGS) throw new Error("the list was refused");
      this.wasServed = found !== undefined;
      this.onChange(new Set(found?.items?.map(({ metadata }) => metadata.name)));
      if (!found) return jitter(QUIET_MS, 0.2, Math.random);
      await this.untilChange(informant, found.metadata.resourceVersion, stop.signal);
      this.failures = 0;
    } catch {
      this.failures = Math.min(this.failures + 1, MAX_FAILURE_DOUBLINGS);
    }
    return jitter(PAUSE_MS * 2 ** this.failures, 0.9, Math.random);
  }

  private async untilChange(
    { endpoint, knownAs, identity }: Informant,
    version: string,
    signal: AbortSignal,
  ): Promise<void> {
    if (this.line?.endpoint !== endpoint) {
      this.line?.channel.disconnect();
      this.line = { endpoint, channel: new Channel(endpoint, { maxIdleConnections: 1, knownAs }) };
    }
    const seconds = Math.round(jitter(QUIET_MS, 0.2, Math.random) / SECOND);
    const path = `${DRAINED}&watch=true&timeoutSeconds=${seconds}&resourceVersion=${encodeURIComponent(version)}`;
    const response = await this.line.channel.send(identity, { path, signal });
    // A program that has nothing else to do must still be able to end.
    response.socket.unref();
    await once(
      response.on("data", () => response.destroy()),
      "close",
    ).catch(() => {});
    if (response.statusCode !== 200) throw new Error(`the watch got ${response.statusCode}`);
  }
}
