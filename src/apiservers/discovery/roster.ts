import { isDeepStrictEqual } from "node:util";
import { replicaObjectName } from "../../api/kubemoor.js";
import { type Endpoint, formatEndpoint, isOnThisMachine } from "../../base/address.js";
import type { Clock } from "../../base/time/clock.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";
import type { IdentitySource } from "../probing/api-prober.js";
import type { Picker } from "../picker/picker.js";
import { SeedResolver } from "./dns.js";
import { learn, membersOf, nameFromCertificate, type RosterEntry } from "./membership.js";
import type { Memory } from "./memory.js";
import { describeStaleSeeds } from "./stale-seeds.js";

export interface RosterContext {
  readonly picker: Picker;
  readonly memory: Memory;
  readonly credentials: IdentitySource;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  /** Addresses that lead back to the caller, and must never be used. */
  isOurs(endpoint: Endpoint): boolean;
  certificateNamesAt(address: string): readonly string[];
}

/** Gathers what every source says about the replicas, and keeps the picker's members in step with that. */
export class Roster {
  private seeds: readonly Endpoint[] = [];
  private hints: readonly Endpoint[] = [];
  private listed: ReadonlySet<string> = new Set();
  private drained: ReadonlySet<string> = new Set();
  private forgotten: ReadonlySet<string> = new Set();
  private avoided: ReadonlySet<string> = new Set();
  private members = new Map<string, RosterEntry>();
  private closed = false;
  private readonly resolver: SeedResolver;

  constructor(private readonly context: RosterContext) {
    const { clock, problems, picker } = context;
    this.resolver = new SeedResolver(
      clock,
      problems,
      (name, ips) => this.noteRecords(name, ips),
      () => !picker.isServing,
    );
    picker.on("state", () => {
      this.nameReplicas();
      this.resolveSeeds();
    });
  }

  /** Whether this process has seen the endpoints list any replica. */
  get hasList(): boolean {
    return this.listed.size > 0;
  }

  /** Where a replica was learned. */
  memberAt(address: string): RosterEntry | undefined {
    return this.members.get(address);
  }

  isSeed(address: string): boolean {
    return this.memberAt(address)?.sources.some((source) => source === "seed" || source === "dns") ?? false;
  }

  setSeeds(seeds: readonly Endpoint[]): void {
    const { memory } = this.context;
    if (seeds.length > 0 && !isDeepStrictEqual(new Set(seeds.map(formatEndpoint)), new Set(memory.state.seeds)))
      memory.update({ isClusterConfirmed: false });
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
      this.context.log.warn(
        { hints: untried },
        `no known apiserver is healthy, so ${untried.join(", ")} from ${origin} will be tried too`,
      );
    this.update();
  }

  /** `names` are those of APIServerReplica objects. */
  setDrained(names: ReadonlySet<string>): void {
    this.mark("drained", names, "drained replicas");
  }

  /** `names` are those of APIServerReplica objects. */
  setForgotten(names: ReadonlySet<string>): void {
    this.mark("forgotten", names, "forgotten replicas");
  }

  setAvoided(addresses: ReadonlySet<string>): void {
    this.mark("avoided", addresses, "replicas avoided for having diverged");
  }

  /** Takes in the addresses that the `kubernetes` endpoints list. */
  setListed(listed: readonly Endpoint[]): void {
    const { picker, memory, clock, problems } = this.context;
    this.listed = new Set(listed.map(formatEndpoint));
    this.hints = this.hints.filter((hint) => this.isHealthy(formatEndpoint(hint)));
    const learned = learn(memory.state, listed, clock.wallTime(), (address) => this.isHealthy(address));
    memory.update({ ...learned, seeds: this.seeds.map(formatEndpoint) });
    this.update();
    const seeds = picker.order.filter(({ address }) => this.memberAt(address)?.sources.includes("seed"));
    problems.set("stale seeds", describeStaleSeeds(seeds, this.listed, clock.now()));
  }

  /** A replica has failed, so the seeds' names may lead elsewhere by now. */
  resolveAgain(): void {
    this.resolver.refresh();
  }

  update(): void {
    if (this.closed) return;
    const { picker, memory, credentials, isOurs } = this.context;
    const { members: known, isMemoryUnrelated } = membersOf({
      seeds: this.seeds,
      hints: this.hints,
      isProxied: credentials.identity?.proxy !== undefined,
      persisted: memory.state,
      listed: this.listed,
      isOurs,
    });
    if (isMemoryUnrelated) memory.update({ cluster: undefined });
    const remaining = known.filter(({ endpoint }) => !this.isRetired(endpoint));
    const members = remaining.length > 0 ? remaining : known;
    this.members = new Map(members.map((member) => [formatEndpoint(member.endpoint), member]));
    picker.setMembers(
      members.map((member) => ({
        endpoint: member.endpoint,
        fallback: member.fallback,
        name: this.nameOf(member),
        local: isOnThisMachine(member.endpoint.host),
        drained:
          this.drained.has(replicaObjectName(member.endpoint)) || this.avoided.has(formatEndpoint(member.endpoint)),
      })),
    );
    this.rememberReplicas();
  }

  close(): void {
    this.closed = true;
    this.resolver.follow([]);
  }

  private mark(field: "drained" | "forgotten" | "avoided", replicas: ReadonlySet<string>, title: string): void {
    if (isDeepStrictEqual(replicas, this[field])) return;
    this[field] = replicas;
    this.context.log.info({ [field]: [...replicas] }, `${title}: ${[...replicas].join(", ") || "none"}`);
    this.update();
  }

  private isHealthy(address: string): boolean {
    return this.context.picker.get(address)?.state === "healthy";
  }

  /** A forgotten address that serves or is listed again belongs to a new replica. */
  private isRetired(endpoint: Endpoint): boolean {
    const address = formatEndpoint(endpoint);
    return this.forgotten.has(replicaObjectName(endpoint)) && !this.listed.has(address) && !this.isHealthy(address);
  }

  /** A proxy resolves names itself, and behind one a lookup may only hang. */
  private resolveSeeds(): void {
    const proxy = this.context.credentials.identity?.proxy;
    if (!this.closed) this.resolver.follow(proxy ? [] : this.seeds);
  }

  private noteRecords(name: string, ips: string[]): void {
    const { memory } = this.context;
    const stillSeeds = Object.entries(memory.state.names).filter(([other]) =>
      this.seeds.some(({ host }) => host === other),
    );
    memory.update({ names: { ...Object.fromEntries(stillSeeds), [name]: ips } });
    this.update();
  }

  private nameReplicas(): void {
    for (const replica of this.context.picker.order) {
      const member = this.memberAt(replica.address);
      if (member) replica.attributes = { ...replica.attributes, name: this.nameOf(member) };
    }
    this.rememberReplicas();
  }

  private nameOf(member: RosterEntry): string {
    const namesAt = ({ endpoint }: RosterEntry): readonly string[] =>
      this.context.certificateNamesAt(formatEndpoint(endpoint));
    const others = [...this.members.values()].filter((other) => other !== member && !other.fallback);
    // A fallback shows the certificate of whichever replica is behind it.
    const certified = member.fallback ? undefined : nameFromCertificate(namesAt(member), others.map(namesAt));
    return certified ?? member.rememberedName ?? member.knownAs ?? member.endpoint.host;
  }

  private rememberReplicas(): void {
    const { picker, memory } = this.context;
    const kept = memory.state.replicas.filter(({ ip, port }) => !this.isRetired({ host: ip, port }));
    const replicas = kept.map(({ ip, port, name, lastListed }) => {
      const current = picker.get(formatEndpoint({ host: ip, port }));
      return { ip, port, name: current && current.name !== ip ? current.name : name, lastListed };
    });
    memory.update({ replicas });
  }
}
