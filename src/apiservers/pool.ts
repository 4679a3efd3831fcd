import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { Channel, type ChannelOptions } from "../api/channel.js";
import { replicaObjectName } from "../api/kubemoor.js";
import { type Endpoint, formatEndpoint, isOnThisMachine } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import { jitter, MINUTE, SECOND, systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import type { Log } from "../daemon/log.js";
import type { Problems } from "../daemon/problems.js";
import type { Identity } from "../kubeconfig/credentials.js";
import { SeedResolver } from "./discovery/dns.js";
import { REPLICA_LOOKUPS, SERVICE_IP_LOOKUPS } from "./discovery/lookups.js";
import { learn, membersOf, nameFromCertificate, type PoolMember } from "./discovery/membership.js";
import { describeStaleSeeds } from "./discovery/stale-seeds.js";
import { EMPTY_STATE, type PersistedState, type StateFile } from "./discovery/state-file.js";
import { ApiProber, type IdentitySource, type ReadyzPermission } from "./health/api-prober.js";
import type { Replica } from "./health/replica.js";
import { DISCOVERY_INTERVAL_MS, discoveryInterval, PROBE_JITTER } from "./health/schedule.js";
import { assessmentOf } from "./health/state.js";
import { isOut } from "./picker/order.js";
import { Picker } from "./picker/picker.js";

/** Failure detection's read finds a warm connection even while a routine probe is stuck on the other. */
const IDLE_PROBE_CONNECTIONS = 2;
/** A failed read of the endpoints usually means a failing replica, and another is in use by then. */
const DISCOVERY_RETRY_MS = 5 * SECOND;
/** A full disk is not emptied in seconds. */
const SAVE_RETRY_MS = MINUTE;

export interface ApiserverPoolOptions {
  readonly credentials: IdentitySource;
  readonly returnWindowMs: number;
  readonly log: Log;
  readonly problems: Problems;
  readonly stateFile?: StateFile;
  /** Addresses that lead back to the caller, and must never be used. */
  isOurs?(endpoint: Endpoint): boolean;
  /** Whether to learn other replicas from the endpoints. The default is true. */
  readonly discover?: boolean | undefined;
  /** Whether to find out the `kubernetes` ClusterIP. */
  readonly learnServiceIp?: boolean;
}

/** The apiservers that this process can use. It discovers them, and gives its picker real probes to judge them by. */
export class ApiserverPool extends EventEmitter<{ serviceIp: [] }> {
  readonly picker: Picker;
  /** This counts the requests made to probe and discover replicas. */
  requests = 0;
  private seeds: readonly Endpoint[] = [];
  private hints: readonly Endpoint[] = [];
  private persisted: PersistedState = EMPTY_STATE;
  private listed: ReadonlySet<string> = new Set();
  private members = new Map<string, PoolMember>();
  private serviceIpConfirmed = false;
  private closed = false;
  private readonly probers = new Map<string, ApiProber>();
  private readonly readyzPermission: ReadyzPermission = { lastSeenAt: -Infinity };
  private readonly resolver: SeedResolver;
  private drained: ReadonlySet<string> = new Set();
  private forgotten: ReadonlySet<string> = new Set();
  private avoided: ReadonlySet<string> = new Set();
  private readonly discovering = new PeriodicTask(systemClock, () => this.discover());
  private readonly saving = new PeriodicTask(systemClock, () => this.save());

  constructor(private readonly options: ApiserverPoolOptions) {
    super();
    const { returnWindowMs, problems } = options;
    this.picker = new Picker({
      clock: systemClock,
      random: Math.random,
      returnWindowMs,
      proberFor: (endpoint) => this.addProber(endpoint),
    });
    this.resolver = new SeedResolver(
      systemClock,
      problems,
      (name, ips) => this.noteRecords(name, ips),
      () => !this.isServing,
    );
    this.picker.on("state", (replica, from) => {
      this.nameReplicas();
      this.resolveSeeds();
      const level = replica.state === "healthy" ? "info" : "warn";
      const { state, reason } = assessmentOf(replica.health);
      options.log[level](
        { ...logFields(replica), state, from, reason },
        `${describeReplica(replica)} is ${state}: ${reason}`,
      );
      // A replica that comes or goes is often one of several being replaced. A false alarm is no news, unless nothing is known yet.
      if (from !== "suspect" || isOut(state) || this.listed.size === 0)
        setImmediate(() => this.rediscoverAfter(replica));
    });
    this.picker.on("removed", (replica) => {
      this.probers.delete(replica.address);
      options.log.info(logFields(replica), `${describeReplica(replica)} is no longer a known apiserver`);
    });
  }

  /** The `kubernetes` ClusterIP, from the API or from the state file. */
  get serviceIp(): string | undefined {
    return this.persisted.serviceIp;
  }

  get identity(): Identity | undefined {
    return this.options.credentials.identity;
  }

  get isServing(): boolean {
    return this.picker.order.some(({ state }) => state === "healthy");
  }

  async loadState(): Promise<void> {
    this.persisted = (await this.options.stateFile?.load()) ?? EMPTY_STATE;
  }

  /** Where a replica was learned. */
  memberOf(replica: Replica): PoolMember | undefined {
    return this.members.get(replica.address);
  }

  setSeeds(seeds: readonly Endpoint[]): void {
    if (this.closed) return;
    this.seeds = seeds;
    this.resolveSeeds();
    this.update();
  }

  /** `origin` says where they come from, for the log. */
  setHints(hints: readonly Endpoint[], origin: string): void {
    if (isDeepStrictEqual(hints, this.hints)) return;
    this.hints = hints;
    const untried = hints.map(formatEndpoint).filter((address) => !this.members.has(address));
    if (untried.length > 0)
      this.options.log.warn(
        { hints: untried },
        `no known apiserver is healthy, so ${untried.join(", ")} from ${origin} will be tried too`,
      );
    this.update();
  }

  /** `names` are those of APIServerReplica objects. */
  setDrained(names: ReadonlySet<string>): void {
    if (isDeepStrictEqual(names, this.drained)) return;
    this.drained = names;
    this.options.log.info({ drained: [...names] }, `drained replicas: ${[...names].join(", ") || "none"}`);
    this.update();
  }

  /** `names` are those of APIServerReplica objects. */
  setForgotten(names: ReadonlySet<string>): void {
    if (isDeepStrictEqual(names, this.forgotten)) return;
    this.forgotten = names;
    this.options.log.info({ forgotten: [...names] }, `forgotten replicas: ${[...names].join(", ") || "none"}`);
    this.update();
  }

  setAvoided(addresses: ReadonlySet<string>): void {
    if (isDeepStrictEqual(addresses, this.avoided)) return;
    this.avoided = addresses;
    const avoided = [...addresses];
    this.options.log.info({ avoided }, `replicas avoided for having diverged: ${avoided.join(", ") || "none"}`);
    this.update();
  }

  /** The caller closes it. */
  openChannel(endpoint: Endpoint, options: Omit<ChannelOptions, "knownAs">): Channel {
    return new Channel(endpoint, { ...options, knownAs: this.members.get(formatEndpoint(endpoint))?.knownAs });
  }

  /** The probes' own connections are warm, so a rare request that uses them costs no TLS handshake. */
  probeChannelFor({ address }: Replica): Channel {
    return (this.probers.get(address) as ApiProber).channel;
  }

  credentialsChanged(): void {
    for (const replica of this.picker.order) replica.recheck();
    void this.discovering.run();
  }

  /** Resolves once what was learned is on disk. */
  async close(): Promise<void> {
    this.closed = true;
    this.resolver.follow([]);
    void this.discovering.stop();
    this.picker.close();
    await this.saving.stop();
  }

  /** A proxy resolves names itself, and behind one a lookup may only hang. */
  private resolveSeeds(): void {
    const proxy = this.identity?.proxy;
    if (!this.closed) this.resolver.follow(proxy && !proxy.wasBypassed ? [] : this.seeds);
  }

  private rediscoverAfter({ state }: Replica): void {
    if (state === "healthy" || isOut(state)) void this.discovering.run();
    if (isOut(state)) this.resolver.refresh();
  }

  private addProber(endpoint: Endpoint): ApiProber {
    const address = formatEndpoint(endpoint);
    const channel = this.openChannel(endpoint, {
      maxIdleConnections: IDLE_PROBE_CONNECTIONS,
      onLost: () => this.picker.get(address)?.recheck(),
    });
    const prober = new ApiProber(channel, this.options.credentials, this.readyzPermission, () => this.requests++);
    this.probers.set(address, prober);
    return prober;
  }

  private noteRecords(name: string, ips: string[]): void {
    const stillSeeds = Object.entries(this.persisted.names).filter(([other]) =>
      this.seeds.some(({ host }) => host === other),
    );
    this.persisted = { ...this.persisted, names: { ...Object.fromEntries(stillSeeds), [name]: ips } };
    this.update();
  }

  private update(): void {
    if (this.closed) return;
    const isOurs = (endpoint: Endpoint): boolean => this.options.isOurs?.(endpoint) ?? false;
    const known = membersOf({
      seeds: this.seeds,
      hints: this.hints,
      isProxied: this.identity?.proxy !== undefined,
      persisted: this.persisted,
      listed: this.listed,
      isOurs,
    });
    const remaining = known.filter(({ endpoint }) => !this.isRetired(endpoint));
    const members = remaining.length > 0 ? remaining : known;
    this.members = new Map(members.map((member) => [formatEndpoint(member.endpoint), member]));
    this.picker.setMembers(
      members.map((member) => ({
        endpoint: member.endpoint,
        fallback: member.fallback,
        name: this.nameOf(member),
        local: isOnThisMachine(member.endpoint.host),
        drained:
          this.drained.has(replicaObjectName(member.endpoint)) || this.avoided.has(formatEndpoint(member.endpoint)),
      })),
    );
    void this.saving.run();
  }

  /** A forgotten address that serves or is listed again belongs to a new replica. */
  private isRetired(endpoint: Endpoint): boolean {
    const address = formatEndpoint(endpoint);
    const isBack = this.listed.has(address) || this.picker.get(address)?.state === "healthy";
    return this.forgotten.has(replicaObjectName(endpoint)) && !isBack;
  }

  private nameReplicas(): void {
    for (const replica of this.picker.order) {
      const member = this.memberOf(replica);
      if (member) replica.attributes = { ...replica.attributes, name: this.nameOf(member) };
    }
    void this.saving.run();
  }

  private nameOf(member: PoolMember): string {
    const namesAt = ({ endpoint }: PoolMember): readonly string[] =>
      this.probers.get(formatEndpoint(endpoint))?.channel.certificateNames ?? [];
    const others = [...this.members.values()].filter((other) => other !== member && !other.fallback);
    // A fallback shows the certificate of whichever replica is behind it.
    const certified = member.fallback ? undefined : nameFromCertificate(namesAt(member), others.map(namesAt));
    return certified ?? member.rememberedName ?? member.knownAs ?? member.endpoint.host;
  }

  private async discover(): Promise<number> {
    const { problems, credentials } = this.options;
    // An apiserver that is shutting down still serves for a while, and may be the last to know of its successor.
    const replica = this.picker.order.find(({ state }) => state === "healthy" || state === "draining");
    const prober = replica && this.probers.get(replica.address);
    if (!prober || this.options.discover === false) return DISCOVERY_INTERVAL_MS;
    try {
      const listed = await prober.lookUp(REPLICA_LOOKUPS);
      problems.set("discovery", listed || !credentials.identity ? undefined : whyNoDiscovery(prober, credentials));
      if (listed) this.takeList(listed);
      if (listed) problems.set("stale seeds", describeStaleSeeds(this.seedReplicas(), this.listed, systemClock.now()));
      if (listed && this.options.learnServiceIp && !this.serviceIpConfirmed) await this.findServiceIp(prober);
      return jitter(discoveryInterval(this.picker.order.length), PROBE_JITTER, Math.random);
    } catch (error) {
      // While the replica is failing, its own state says so.
      if (replica.state === "healthy" && !this.closed)
        problems.set(
          "discovery",
          `cannot read the endpoints of default/kubernetes from ${describeReplica(replica)}: ${messageOf(error)}`,
        );
      return jitter(DISCOVERY_RETRY_MS, PROBE_JITTER, Math.random);
    }
  }

  private takeList(listed: readonly Endpoint[]): void {
    this.listed = new Set(listed.map(formatEndpoint));
    this.persisted = learn(
      this.persisted,
      listed,
      Date.now(),
      (address) => this.picker.get(address)?.state === "healthy",
    );
    this.hints = this.hints.filter((hint) => this.picker.get(formatEndpoint(hint))?.state === "healthy");
    this.persisted = { ...this.persisted, seeds: this.seeds.map(formatEndpoint) };
    this.update();
  }

  private seedReplicas(): Replica[] {
    return this.picker.order.filter((replica) => this.memberOf(replica)?.sources.includes("seed"));
  }

  private async findServiceIp(prober: ApiProber): Promise<void> {
    const [serviceIp] = (await prober.lookUp(SERVICE_IP_LOOKUPS)) ?? [];
    if (!serviceIp) return;
    this.serviceIpConfirmed = true;
    this.persisted = { ...this.persisted, serviceIp };
    this.update();
    this.emit("serviceIp");
  }

  private async save(): Promise<number> {
    const kept = this.persisted.replicas.filter(({ ip, port }) => !this.isRetired({ host: ip, port }));
    const replicas = kept.map(({ ip, port, name, lastListed }) => {
      const current = this.picker.get(formatEndpoint({ host: ip, port }))?.name;
      return { ip, port, name: current === ip ? name : (current ?? name), lastListed };
    });
    this.persisted = { ...this.persisted, replicas };
    await this.options.stateFile?.save(this.persisted);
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

export function describeReplica({ name, address, endpoint }: Replica): string {
  return name === endpoint.host ? address : `${name} (${address})`;
}

export function logFields({ name, address }: Replica): { replica: string; address: string } {
  return { replica: name, address };
}
