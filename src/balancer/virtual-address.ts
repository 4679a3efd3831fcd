// Serves an address that keepalived moves between control-plane nodes. Its port may be the apiserver's own, so a rule brings its
// connections to a listener on another.
import type { Picker } from "../apiservers/picker/picker.js";
import { canonicalIp, type Endpoint, formatEndpoint, isOnThisMachine } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import { familyOf } from "../base/subnet.js";
import { SECOND, systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import type { AdminPage, AdminRoutes } from "../daemon/admin-server.js";
import type { Log } from "../daemon/log.js";
import { Port } from "../daemon/port.js";
import { AFFECTS_TRAFFIC, type Problems } from "../daemon/problems.js";
import { NftablesClient } from "../kernel/nftables/client.js";
import { ManagedTable } from "../kernel/nftables/managed-table.js";
import { MONITOR_INTERVAL_MS, type NftablesMonitor } from "../kernel/nftables/monitor.js";
import * as field from "../kernel/nftables/ruleset/fields.js";
import { chain, type NftObject } from "../kernel/nftables/ruleset/objects.js";
import { dnat, is } from "../kernel/nftables/ruleset/statements.js";
import { TABLES } from "../kernel/nftables/tables.js";
import { Candidacy } from "./candidacy.js";
import { GreediestFirst } from "./relay/admission.js";
import { Relay, type RelayOptions } from "./relay/relay.js";
import { KEEPALIVED_CHECKS, VIRTUAL_LISTENER_PORT } from "./settings.js";
import type { VirtualAddressStatus } from "./status.js";

/** A service proxy's destination NAT is at -100, and an externalIP must not capture this address. */
const RULE_PRIORITY = -120;
const RETRY_MS = 2 * SECOND;
const MONITOR_BUFFER_BYTES = 1024 * 1024;

/** The rule applies only while this machine holds the address. */
export function virtualAddressRules({ host, port }: Endpoint): NftObject[] {
  const family = familyOf(host);
  const rule = [
    is(field.IP_VERSION, `ipv${family}`),
    is(field.DESTINATION[family], host),
    is(field.PROTOCOL, "tcp"),
    is(field.DESTINATION_PORT, port),
    is(field.DESTINATION_TYPE, "local"),
    dnat({ host, port: VIRTUAL_LISTENER_PORT }),
  ];
  return (["prerouting", "output"] as const).map((hook) =>
    chain(hook, [rule], { name: hook, priority: RULE_PRIORITY }),
  );
}

export function keepalivedRoutes(virtual: VirtualAddress | undefined): AdminRoutes {
  const page = (isSo: boolean | undefined, otherwise: string): AdminPage =>
    isSo ? { body: "ok\n" } : { status: 503, body: `${otherwise}\n` };
  return {
    [KEEPALIVED_CHECKS.runs]: () => page(virtual?.canServe, "this balancer cannot serve a virtual address"),
    [KEEPALIVED_CHECKS.takes]: () =>
      page(virtual?.candidacy.shouldTake, "this balancer has not had a healthy replica for long enough"),
    [KEEPALIVED_CHECKS.keeps]: () =>
      page(virtual?.candidacy.shouldKeep && virtual.isHeld, "this node lacks the address, or a healthy replica"),
  };
}

export class VirtualAddress {
  /** Outside clients have a relay of their own, so they never take a connection from the kubelet. */
  readonly relay: Relay;
  readonly candidacy = new Candidacy(systemClock);
  private isRuleInPlace = false;
  private readonly port: Port;
  private readonly nftables = new NftablesClient();
  private readonly table: ManagedTable;
  private monitor: NftablesMonitor | undefined;
  private readonly syncing = new PeriodicTask(systemClock, () => this.sync());

  constructor(
    private readonly address: Endpoint,
    picker: Picker,
    limits: RelayOptions,
    private readonly problems: Problems,
    log: Log,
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
    this.table = new ManagedTable(TABLES.virtualAddress, {
      nftables: this.nftables,
      clock: systemClock,
      log,
      problems,
    });
    this.table.desired.replace([], virtualAddressRules(address));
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
      connections: this.relay.connections.size,
      limit: this.relay.limit,
    };
  }

  async start(): Promise<void> {
    await this.port.open();
    await this.syncing.run();
  }

  async close(): Promise<void> {
    this.port.close();
    await Promise.all([this.relay.closeWhenQuiet(), this.syncing.stop()]);
    this.monitor?.close();
    this.nftables.close();
  }

  private async sync(): Promise<number> {
    try {
      this.monitor ??= this.nftables.monitor([TABLES.virtualAddress], MONITOR_BUFFER_BYTES);
      if (this.table.notice(this.monitor.read()) || !this.isRuleInPlace) await this.table.write();
      this.isRuleInPlace = true;
      this.problems.set("virtual address", undefined);
      return MONITOR_INTERVAL_MS;
    } catch (error) {
      this.isRuleInPlace = false;
      this.problems.set(
        "virtual address",
        `cannot write the virtual address's nftables rule: ${messageOf(error)}`,
        AFFECTS_TRAFFIC,
      );
      return RETRY_MS;
    }
  }
}
