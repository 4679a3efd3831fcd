import { EventEmitter } from "node:events";
import { Channel, type ChannelOptions } from "../api/channel.js";
import type { HandshakeOutcome } from "../api/served-certificate.js";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import type { Clock, Random } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import type { Problems } from "../daemon/problems.js";
import type { Identity } from "../kubeconfig/credentials.js";
import { Discoverer } from "./discovery/discoverer.js";
import { Memory } from "./discovery/memory.js";
import { Roster } from "./discovery/roster.js";
import type { StateFile } from "./discovery/state-file.js";
import type { IdentitySource } from "./probing/api-prober.js";
import { ApiProbers } from "./probing/api-probers.js";
import type { Replica } from "./health/replica.js";
import { isOut } from "./picker/order.js";
import { Picker } from "./picker/picker.js";
import { logReplicas } from "./replica-log.js";
import { CertificateChecks } from "./vetting/certificate-checks.js";
import type { ClientName } from "./vetting/certificate-verdict.js";
import { ClusterProofs } from "./vetting/cluster-proofs.js";
import { FaultReporter } from "./vetting/fault-reporter.js";
import { untilFirstProof } from "./vetting/first-proof.js";

export interface ApiserverPoolOptions {
  readonly credentials: IdentitySource;
  readonly returnWindowMs: number;
  readonly clock: Clock;
  readonly random: Random;
  readonly log: Log;
  readonly problems: Problems;
  readonly stateFile?: StateFile;
  /** Addresses that lead back to the caller, and must never be used. */
  isOurs?(endpoint: Endpoint): boolean;
  /** Whether to learn other replicas from the endpoints. The default is true. */
  readonly discover?: boolean | undefined;
  /** Whether to find out the `kubernetes` ClusterIP. */
  readonly learnServiceIp?: boolean;
  /** A balancer has clients, whose connections it cannot see into. */
  readonly clients?: BalancedClients;
}

export interface BalancedClients {
  /** The name that this node's kubeconfig verifies, if it leads through the balancer. */
  kubeconfigName?(): string | undefined;
  otherNames?(): readonly ClientName[];
}

/** The apiservers that this process can use. This class only wires discovery, probes and vetting to the picker. */
export class ApiserverPool extends EventEmitter<{ serviceIp: [] }> {
  readonly picker: Picker;
  readonly roster: Roster;
  readonly probers: ApiProbers;
  readonly certificates: CertificateChecks;
  readonly memory: Memory;
  private readonly proofs: ClusterProofs | undefined;
  private readonly discoverer: Discoverer | undefined;
  private readonly faults: FaultReporter;

  constructor(private readonly options: ApiserverPoolOptions) {
    super();
    const { credentials, returnWindowMs, clock, random, log, problems, clients } = options;
    const picker = new Picker({
      clock,
      random,
      returnWindowMs,
      proberFor: (endpoint) => this.probers.create(endpoint),
    });
    const memory = new Memory(clock, options.stateFile);
    const probers = new ApiProbers({
      credentials,
      onRejected: () => this.discoverer?.readSoon(),
      clock,
      looksAtEtcd: clients !== undefined,
      replicas: () => picker.order,
      openChannel: (endpoint, channelOptions) => this.openChannel(endpoint, channelOptions),
    });
    const parts = { picker, memory, probers, credentials, clock, random, log, problems };
    this.picker = picker;
    this.memory = memory;
    this.probers = probers;
    this.roster = new Roster({
      ...parts,
      isOurs: (endpoint) => options.isOurs?.(endpoint) ?? false,
      certificateNamesAt: (address) => this.certificates.certificateOf(picker.get(address))?.names ?? [],
    });
    this.certificates = new CertificateChecks({
      ...parts,
      clientNames: () => this.clientNames(),
      handshake: async (replica) => this.identity && probers.of(replica).channel.handshake(this.identity),
    });
    if (options.discover !== false) {
      this.proofs = new ClusterProofs({ ...parts, isSeed: ({ address }) => this.roster.isSeed(address) });
      const onServiceIp = options.learnServiceIp ? (ip: string): void => this.takeServiceIp(ip) : undefined;
      this.discoverer = new Discoverer({ ...parts, roster: this.roster, proofs: this.proofs, onServiceIp });
    }
    logReplicas(picker, log);
    picker.on("state", ({ state }) => isOut(state) && this.roster.resolveAgain());
    this.faults = new FaultReporter({
      ...parts,
      certificates: this.certificates,
      kubeconfigName: () => clients?.kubeconfigName?.(),
    });
  }

  /** The `kubernetes` ClusterIP, from the API or from the state file. */
  get serviceIp(): string | undefined {
    return this.memory.state.serviceIp;
  }

  get identity(): Identity | undefined {
    return this.options.credentials.identity;
  }

  get isServing(): boolean {
    return this.picker.isServing;
  }

  loadState(): Promise<void> {
    return this.memory.load();
  }

  /** A first call waits for this, since a seed may belong to another cluster by now. */
  async untilVetted(): Promise<void> {
    if (this.proofs) await untilFirstProof(this.picker, this.proofs, this.options.clock);
  }

  /** The caller closes it. */
  openChannel(
    endpoint: Endpoint,
    options: Pick<ChannelOptions, "maxIdleConnections" | "isBackground" | "onLost">,
  ): Channel {
    const address = formatEndpoint(endpoint);
    return new Channel(endpoint, {
      ...options,
      knownAs: this.roster.memberAt(address)?.knownAs,
      isHint: () => this.roster.memberAt(address)?.sources.includes("hint") ?? false,
      dialledAs: () => this.options.clients?.kubeconfigName?.(),
      onHandshake: (outcome) => this.noteHandshake(this.picker.get(address), outcome),
    });
  }

  credentialsChanged(): void {
    for (const replica of this.picker.order) replica.recheck();
    this.certificates.report(this.picker.order.filter(({ state }) => state === "untrusted"));
    this.discoverer?.readSoon();
  }

  /** Resolves once what was learned is on disk. */
  async close(): Promise<void> {
    for (const part of [this.roster, this.discoverer, this.proofs, this.certificates, this.picker]) part?.close();
    await this.memory.close();
  }

  private clientNames(): ClientName[] {
    const { clients } = this.options;
    const name = clients?.kubeconfigName?.();
    return [
      ...(name ? [{ name, neededBy: "this node's kubeconfig verifies" }] : []),
      ...(clients?.otherNames?.() ?? []),
    ];
  }

  private noteHandshake(replica: Replica | undefined, outcome: HandshakeOutcome): void {
    if (!replica) return;
    this.certificates.note(replica, outcome);
    this.proofs?.review();
    this.faults.report();
  }

  private takeServiceIp(serviceIp: string): void {
    this.memory.update({ serviceIp });
    this.roster.update();
    this.emit("serviceIp");
  }
}
