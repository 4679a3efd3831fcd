// Serves an address that keepalived moves between control-plane nodes. Its port may be the apiserver's own, so a rule brings its
// connections to a listener on another.
import type { Picker } from "../apiservers/picker/picker.js";
import { canonicalIp, type Endpoint, formatEndpoint, isOnThisMachine } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import { familyOf } from "../base/subnet.js";
import { SECOND, systemClock } from "../base/time/clock.js";
import { pollUntilClear } from "../base/time/poll.js";
import type { AdminPage, AdminRoutes } from "../daemon/admin-server.js";
import type { Log } from "../daemon/log.js";
import { Port } from "../daemon/port.js";
import { AFFECTS_TRAFFIC, type Problems } from "../daemon/problems.js";
import * as field from "../kernel/nftables/ruleset/fields.js";
import { chain, type NftObject } from "../kernel/nftables/ruleset/objects.js";
import { dnat, DROP, is } from "../kernel/nftables/ruleset/statements.js";
import { TABLES } from "../kernel/nftables/tables.js";
import { Candidacy } from "./candidacy.js";
import { KeptTable } from "./kept-table.js";
import { GreediestFirst } from "./relay/admission.js";
import { Relay, type RelayOptions } from "./relay/relay.js";
import { HAND_OVER_SIGNAL, KEEPALIVED_CHECKS, VIRTUAL_LISTENER_PORT } from "./settings.js";
import type { VirtualAddressStatus } from "./status.js";

/** A service proxy's destination NAT is at -100, and an externalIP must not capture this address. */
const RULE_PRIORITY = -120;
/** A failed write is tried again this often. */
const RETRY_MS = 2 * SECOND;
/** keepalived gives the address up within moments of asking for a hand-over. If it is still here after this long, it is served again. */
const HAND_OVER_LIMIT_MS = 3 * SECOND;
const HAND_OVER_POLL_MS = 100;

/** The rule applies only while this machine holds the address. A SYN that is dropped is sent again, and then finds the next holder. */
export function virtualAddressRules({ host, port }: Endpoint, isLeaving: boolean = false): NftObject[] {
  const family = familyOf(host);
  const isForAddress = [
    is(field.IP_VERSION, `ipv${family}`),
    is(field.DESTINATION[family], host),
    is(field.PROTOCOL, "tcp"),
    is(field.DESTINATION_PORT, port),
    is(field.DESTINATION_TYPE, "local"),
  ];
  const toListener = [...isForAddress, dnat({ host, port: VIRTUAL_LISTENER_PORT })];
  // The translation stays, since the kernel stops tracking connections with the last such rule, and our FINs would be lost.
  const rules = isLeaving ? [[...isForAddress, DROP], toListener] : [toListener];
  return (["prerouting", "output"] as const).map((hook) => chain(hook, rules, { name: hook, priority: RULE_PRIORITY }));
}

/** A node that is in no cluster, since it was reset or has yet to join, leaves the address to any that is. */
export function keepalivedRoutes(virtual: VirtualAddress | undefined, isInNoCluster: () => boolean): AdminRoutes {
  const page = (isSo: boolean | undefined, otherwise: string): AdminPage =>
    isSo ? { body: "ok\n" } : { status: 503, body: `${otherwise}\n` };
  const claim = (isSo: boolean | undefined, otherwise: string): AdminPage =>
    isInNoCluster() ? page(false, "this node has no kubeconfig") : page(isSo, otherwise);
  return {
    [KEEPALIVED_CHECKS.runs]: () => page(virtual?.canServe, "this balancer cannot serve a virtual address"),
    [KEEPALIVED_CHECKS.takes]: () =>
      claim(virtual?.candidacy.shouldTake, "this balancer has not had a healthy replica for long enough"),
    [KEEPALIVED_CHECKS.keeps]: () =>
      claim(virtual?.candidacy.shouldKeep && virtual.isHeld, "this node lacks the address, or a healthy replica"),
  };
}

export class VirtualAddress {
  /** Outside clients have a relay of their own, so they never take a connection from the kubelet. */
  readonly relay: Relay;
  readonly candidacy = new Candidacy(systemClock);
  private isRuleInPlace = false;
  private isLeaving = false;
  private isStopping = false;
  private readonly port: Port;
  private readonly table: KeptTable;

  constructor(
    private readonly address: Endpoint,
    picker: Picker,
    limits: RelayOptions,
    private readonly problems: Problems,
    private readonly log: Log,
  ) {
    // What outside clients run into is not this node's own trouble.
    const outsideProblems: Pick<Problems, "set"> = {
      set: (topic, message) =>
        problems.set(`virtual address ${topic}`, message && `on ${formatEndpoint(address)}, ${message}`),
    };
    this.relay = new Relay(picker, outsideProblems, { ...limits, admission: new GreediestFirst() });
    picker.on("order", () => this.candidacy.update(picker.order));
    // The address comes and goes, and Node cannot listen on one that is absent.
    const listener = { host: familyOf(address.host) === 4 ? "0.0.0.0" : "::", port: VIRTUAL_LISTENER_PORT };
    const server = this.relay.createServer(({ localAddress = "" }) => canonicalIp(localAddress) === address.host);
    this.port = new Port(server, listener, problems, {
      flag: "--virtual-address",
      ifInUse: "--virtual-address needs it",
      ipv6Only: true,
    });
    this.table = new KeptTable(TABLES.virtualAddress, { log, problems }, () => this.sync());
  }

  /** keepalived gives the address up while this is false. It does not depend on any apiserver. */
  get canServe(): boolean {
    return this.isRuleInPlace && this.port.server.listening;
  }

  get isHeld(): boolean {
    return isOnThisMachine(this.address.host);
  }

  get status(): VirtualAddressStatus {
    return {
      address: formatEndpoint(this.address),
      isHeld: this.isHeld,
      isLeaving: this.isLeaving,
      connections: this.relay.connections.size,
      limit: this.relay.limit,
    };
  }

  async start(): Promise<void> {
    process.on(HAND_OVER_SIGNAL, () => void this.handOver());
    await this.port.open();
    await this.table.start();
  }

  async close(): Promise<void> {
    this.isStopping = true;
    await this.sendClientsAway();
    this.port.close();
    await this.table.close();
  }

  private async handOver(): Promise<void> {
    if (this.isLeaving) return;
    await this.sendClientsAway();
    const deadline = systemClock.now() + HAND_OVER_LIMIT_MS;
    await pollUntilClear(async () => this.isHeld || undefined, { intervalMs: HAND_OVER_POLL_MS, deadline });
    this.isLeaving = this.isStopping;
    await this.table.sync();
  }

  /** Once the address has left, no packet of ours reaches a client, and one that only watches would wait for ever. */
  private async sendClientsAway(): Promise<void> {
    const connections = this.relay.connections.size;
    if (connections > 0)
      this.log.info({ connections }, `closing the connections to ${formatEndpoint(this.address)}, which may now move`);
    this.isLeaving = true;
    await this.table.sync();
    await this.relay.closeWhenQuiet();
  }

  private async sync(): Promise<number> {
    const why = await this.table
      .write(virtualAddressRules(this.address, this.isLeaving))
      .then(() => undefined, messageOf);
    this.isRuleInPlace = why === undefined;
    this.problems.set(
      "virtual address",
      why && `cannot write the virtual address's nftables rule: ${why}`,
      AFFECTS_TRAFFIC,
    );
    return RETRY_MS;
  }
}
