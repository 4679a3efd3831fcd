import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { Channel } from "../api/channel.js";
import { replicaObjectName } from "../api/kubemoor.js";
import { type Endpoint, formatEndpoint, isOnThisMachine } from "../base/address.js";
import { Chore } from "../base/chore.js";
import { jitter, MINUTE, SECOND, systemClock } from "../base/clock.js";
import { messageOf } from "../base/errors.js";
import type { Log, Problems } from "../base/log.js";
import { ApiProber, type IdentitySource } from "./api-prober.js";
import { isOut } from "./choice.js";
import { REPLICA_LOOKUPS, SERVICE_IP_LOOKUPS } from "./discovery.js";
import { Drains, type Informant } from "./drains.js";
import { type Knowledge, type Memory, NO_KNOWLEDGE } from "./memory.js";
import { Pool } from "./pool.js";
import type { Replica } from "./replica.js";
import { Resolver } from "./resolver.js";
import { type Entry, learn, nameFromCertificate, roster } from "./roster.js";
import { DISCOVERY_INTERVAL_MS, PROBE_JITTER } from "./schedule.js";

/** A trial's read finds a warm connection even while a routine probe is stuck on the other. */
const IDLE_PROBE_CONNECTIONS = 2;
const DISCOVERY_RETRY_MS = 5 * SECOND;
const SAVE_RETRY_MS = MINUTE;

export interface UplinkOptions {
  readonly credentials: IdentitySource;
  readonly returnWindowMs: number;
  readonly log: Log;
  readonly problems: Problems;
  readonly memory?: Memory;
  /** Addresses that lead back to the caller, and must never be used. */
  isOurs?(endpoint: Endpoint): boolean;
  /** Whether to learn other replicas from the endpoints. The default is true. */
  readonly discover?: boolean | undefined;
  /** Whether to find out the `kubernetes` ClusterIP. */
  readonly learnServiceIp?: boolean;
}

/** Which apiserver to use now. It finds the replicas, and runs the pool's policy against the real ones. */
export class Uplink extends EventEmitter<{ serviceIp: [] }> {
  readonly pool: Pool;
  /** Requests that this uplink has made of its own. */
  requests = 0;
  private seeds: readonly Endpoint[] = [];
  private known: Knowledge = NO_KNOWLEDGE;
  private listed: ReadonlySet<string> = new Set();
  private entries = new Map<string, Entry>();
  private serviceIpConfirmed = false;
  private closed = false;
  private readonly probers = new Map<string, ApiProber>();
  private readonly resolver: Resolver;
  private drained: ReadonlySet<string> = new Set();
  private readonly drains = new Drains(
    () => this.informant(),
    (names) => this.takeDrains(names),
  );
  private readonly discovering = new Chore(systemClock, () => this.discover());
  private readonly saving = new Chore(systemClock, () => this.save());

  constructor(private readonly options: UplinkOptions) {
    super();
    const { returnWindowMs, problems } = options;
    this.pool = new Pool({
      clock: systemClock,
      random: Math.random,
      returnWindowMs,
      proberFor: (endpoint) => this.addProber(endpoint),
    });
    this.resolver = new Resolver(
      systemClock,
      problems,
      (name, ips) => this.noteRecords(name, ips),
      () => !this.isServing,
    );
    this.pool.on("state", (replica, from) => {
      this.nameReplicas();
      const level = replica.state === "healthy" ? "info" : "warn";
      const { state, reason } = replica;
      options.log[level]({ ...logFields(replica), state, from, reason }, `${label(replica)} is ${state}: ${reason}`);
      // A replica that comes or goes is often one of several being replaced.
      if (from !== "suspect" || isOut(state)) setImmediate(() => this.lookAround(replica));
    });
    this.pool.on("removed", (replica) => {
      this.probers.delete(replica.address);
      options.log.info(logFields(replica), `${label(replica)} is forgotten`);
    });
  }

  /** The `kubernetes` ClusterIP, from the API or from memory. */
  get serviceIp(): string | undefined {
    return this.known.serviceIp;
  }

  get isServing(): boolean {
    return this.pool.order.some(({ state }) => state === "healthy");
  }

  async recall(): Promise<void> {
    this.known = (await this.options.memory?.load()) ?? NO_KNOWLEDGE;
  }

  /** Where a replica was learned. */
  entryOf(replica: Replica): Entry | undefined {
    return this.entries.get(replica.address);
  }

  setSeeds(seeds: readonly Endpoint[]): void {
    if (this.closed) return;
    this.seeds = seeds;
    this.resolver.follow(seeds);
    this.update();
  }

  credentialsChanged(): void {
    for (const replica of this.pool.order) replica.recheck();
    void this.discovering.run();
    this.drains.reconsider();
  }

  /** Resolves once what was learned is on disk. */
  async close(): Promise<void> {
    this.closed = true;
    this.resolver.follow([]);
    void this.discovering.stop();
    this.drains.close();
    this.pool.close();
    await this.saving.stop();
  }

  private lookAround({ state, endpoint }: Replica): void {
    this.drains.reconsider(isOut(state) ? endpoint : undefined);
    if (state === "healthy" || isOut(state)) void this.discovering.run();
    if (isOut(state)) this.resolver.refresh();
  }

  private addProber(endpoint: Endpoint): ApiProber {
    const address = formatEndpoint(endpoint);
    const channel = new Channel(endpoint, {
      maxIdleConnections: IDLE_PROBE_CONNECTIONS,
      knownAs: this.entries.get(address)?.knownAs,
      onLost: () => this.pool.get(address)?.recheck(),
    });
    const prober = new ApiProber(channel, this.options.credentials, () => this.requests++);
    this.probers.set(address, prober);
    return prober;
  }

  private noteRecords(name: string, ips: string[]): void {
    const stillSeeds = Object.entries(this.known.names).filter(([other]) =>
      this.seeds.some(({ host }) => host === other),
    );
    this.known = { ...this.known, names: { ...Object.fromEntries(stillSeeds), [name]: ips } };
    this.update();
  }

  private update(): void {
    if (this.closed) return;
    const isOurs = (endpoint: Endpoint): boolean => this.options.isOurs?.(endpoint) ?? false;
    const entries = roster({ seeds: this.seeds, known: this.known, listed: this.listed, isOurs });
    this.entries = new Map(entries.map((entry) => [formatEndpoint(entry.endpoint), entry]));
    this.pool.setMembers(
      entries.map((entry) => ({
        ...entry,
        name: this.nameOf(entry),
        local: isOnThisMachine(entry.endpoint.host),
        drained: this.drained.has(replicaObjectName(entry.endpoint)),
      })),
    );
    void this.saving.run();
  }

  private nameReplicas(): void {
    for (const replica of this.pool.order) {
      const entry = this.entryOf(replica);
      if (entry) replica.name = this.nameOf(entry);
    }
    void this.saving.run();
  }

  private nameOf(entry: Entry): string {
    const namesAt = ({ endpoint }: Entry): readonly string[] =>
      this.probers.get(formatEndpoint(endpoint))?.channel.certificateNames ?? [];
    const others = [...this.entries.values()].filter((other) => other !== entry && !other.fallback);
    // A fallback shows the certificate of whichever replica is behind it.
    const certified = entry.fallback ? undefined : nameFromCertificate(namesAt(entry), others.map(namesAt));
    return certified ?? entry.rememberedName ?? entry.knownAs ?? entry.endpoint.host;
  }

  private async discover(): Promise<number> {
    const { problems, credentials } = this.options;
    const replica = this.pool.order.find(({ state }) => state === "healthy");
    const prober = replica && this.probers.get(replica.address);
    if (!prober || this.options.discover === false) return DISCOVERY_INTERVAL_MS;
    try {
      const listed = await prober.lookUp(REPLICA_LOOKUPS);
      problems.set("discovery", listed || !credentials.identity ? undefined : whyNoDiscovery(prober, credentials));
      if (listed) this.takeList(listed);
      if (listed && this.options.learnServiceIp && !this.serviceIpConfirmed) await this.findServiceIp(prober);
      return jitter(DISCOVERY_INTERVAL_MS, PROBE_JITTER, Math.random);
    } catch (error) {
      // While the replica is failing, its own state says so.
      if (replica.state === "healthy" && !this.closed)
        problems.set("discovery", `cannot read the kubernetes endpoints: ${messageOf(error)}`);
      return jitter(DISCOVERY_RETRY_MS, PROBE_JITTER, Math.random);
    }
  }

  private informant(): Informant | undefined {
    const replica = this.pool.order.find(
      ({ state, address }) => state === "healthy" && !this.probers.get(address)?.rejectsCredentials,
    );
    const prober = replica && this.probers.get(replica.address);
    if (!prober || this.options.discover === false) return undefined;
    return {
      endpoint: replica.endpoint,
      knownAs: this.entryOf(replica)?.knownAs,
      prober,
      identity: this.options.credentials.identity,
    };
  }

  private takeDrains(names: ReadonlySet<string>): void {
    if (isDeepStrictEqual(names, this.drained)) return;
    this.drained = names;
    this.options.log.info({ drained: [...names] }, `drained replicas: ${[...names].join(", ") || "none"}`);
    this.update();
  }

  private takeList(listed: readonly Endpoint[]): void {
    this.listed = new Set(listed.map(formatEndpoint));
    this.known = learn(this.known, listed, Date.now(), (address) => this.pool.get(address)?.state === "healthy");
    this.known = { ...this.known, seeds: this.seeds.map(formatEndpoint) };
    this.update();
  }

  private async findServiceIp(prober: ApiProber): Promise<void> {
    const [serviceIp] = (await prober.lookUp(SERVICE_IP_LOOKUPS)) ?? [];
    if (!serviceIp) return;
    this.serviceIpConfirmed = true;
    this.known = { ...this.known, serviceIp };
    this.update();
    this.emit("serviceIp");
  }

  private async save(): Promise<number> {
    const replicas = this.known.replicas.map(({ ip, port, name, lastListed }) => {
      const current = this.pool.get(formatEndpoint({ host: ip, port }))?.name;
      return { ip, port, name: current === ip ? name : (current ?? name), lastListed };
    });
    this.known = { ...this.known, replicas };
    await this.options.memory?.save(this.known);
    return SAVE_RETRY_MS;
  }
}

function whyNoDiscovery(prober: ApiProber, { identity }: IdentitySource): string {
  const cause = prober.rejectsCredentials
    ? "the apiserver rejects the credentials (401), which may have expired"
    : identity?.anonymous
      ? "the credentials may neither get nor list the endpoints of default/kubernetes; a kubelet's or kube-proxy's may"
      : "there are no credentials";
  return `replicas are not discovered, and a loss of etcd is noticed later: ${cause}`;
}

export function label({ name, address, endpoint }: Replica): string {
  return name === endpoint.host ? address : `${name} (${address})`;
}

export function logFields({ name, address }: Replica): { replica: string; address: string } {
  return { replica: name, address };
}
