// A UDP flow never closes, so conntrack would keep sending a client with a fixed port to a backend that has gone.
import { formatEndpoint } from "../../base/address.js";
import type { Family } from "../../base/subnet.js";
import { type Deletion, type FlowDestination, forgetUdpFlows } from "../../kernel/conntrack.js";
import type { NftablesClient } from "../../kernel/nftables/client.js";
import type { DesiredRuleset } from "../../kernel/nftables/ruleset/desired-ruleset.js";
import { proxyTable } from "../../kernel/nftables/tables.js";
import { BASE_SETS, type FrontendAddress, unpackEndpoint } from "../nftables/base-sets.js";
import { udpFrontendElement } from "../nftables/frontend-objects.js";
import { type Frontend, frontendId, nodePortId } from "../routing/frontends.js";
import type { AddressOwnership, FrontendChange } from "../routing/ownership.js";
import type { Backend } from "../watch/slice.js";
import type { ProxyTable } from "./table.js";

/**
 * Finds the conntrack entries that no longer match a frontend. A removed frontend stays in the kernel's UDP sets until
 * its flows are cleared, so a restart loses nothing.
 */
export class UdpFlows {
  /** Removed frontends are kept by id, since they may still have flows though their Service has gone. */
  private readonly removed = new Map<string, FrontendAddress>();
  private readonly unchecked = new Set<Family>();
  /** A Frontend never changes, so its set is made once, when the first of its flows is judged. */
  private readonly servingBackends = new WeakMap<Frontend, ReadonlySet<string>>();

  constructor(
    private readonly ownership: AddressOwnership,
    private readonly tables: readonly ProxyTable[],
  ) {}

  /** Takes over the UDP frontends that an earlier run left in the kernel, since any of them may have been removed since. */
  async adopt(family: Family, nftables: NftablesClient): Promise<void> {
    const { addresses, nodePorts } = BASE_SETS[family];
    for (const { udp } of [addresses, nodePorts]) {
      for (const key of (await nftables.listElements(proxyTable(family), udp.name)).keys())
        this.markRemoved({ family, ...unpackEndpoint(family, key) });
    }
  }

  note(changes: readonly FrontendChange[]): void {
    for (const { before, after } of changes) {
      const frontend = after ?? before;
      if (frontend?.servicePort.protocol !== "udp") continue;
      const remaining = new Set(after?.backends.filter(isServing).map(formatEndpoint));
      const hasLost = before?.backends.some((each) => isServing(each) && !remaining.has(formatEndpoint(each)));
      if (!before || !after || hasLost) this.unchecked.add(frontend.family);
      if (!after) this.markRemoved(frontend);
    }
  }

  recheck(family: Family): void {
    this.unchecked.add(family);
  }

  /** Returns a cleanup if the family needs one. Call it only when the kernel holds that family's latest rules. */
  takeCleanups(family: Family): UdpCleanup[] {
    if (!this.unchecked.delete(family)) return [];
    return [{ family, removed: [...this.removed].filter(([, address]) => address.family === family) }];
  }

  /** One pass over conntrack serves every Service, however many have changed. */
  clean(family: Family, nodePortIps: readonly string[]): Promise<Deletion> {
    const ips = new Set(nodePortIps);
    return forgetUdpFlows(family, (flow) => this.isStale(flow, family, ips));
  }

  /**
   * A frontend that came back and was removed again during the cleanup has a new entry, which waits for the next
   * cleanup.
   */
  finish({ removed }: UdpCleanup): void {
    for (const [id, address] of removed) {
      if (this.removed.get(id) === address && this.removed.delete(id))
        this.desiredOf(address)?.replace([udpFrontendElement(address)], []);
    }
  }

  /** A flow to a backend that still serves is left alone, whatever the policy would choose for a new one. */
  private isStale({ frontend, backend }: FlowDestination, family: Family, nodePortIps: ReadonlySet<string>): boolean {
    const ids = [frontendId("udp", frontend)];
    if (nodePortIps.has(frontend.host)) ids.push(nodePortId("udp", frontend.port, family));
    const owner = ids.map((id) => this.ownership.ownerOf(id)).find(Boolean);
    if (!owner) return ids.some((id) => this.removed.has(id)) && formatEndpoint(frontend) !== formatEndpoint(backend);
    return !this.servingBackendsOf(owner).has(formatEndpoint(backend));
  }

  private servingBackendsOf(frontend: Frontend): ReadonlySet<string> {
    let serving = this.servingBackends.get(frontend);
    if (!serving) {
      serving = new Set(frontend.backends.filter(isServing).map(formatEndpoint));
      this.servingBackends.set(frontend, serving);
    }
    return serving;
  }

  private markRemoved({ family, host, port }: FrontendAddress): void {
    const id = host === undefined ? nodePortId("udp", port, family) : frontendId("udp", { host, port });
    const address = { family, host, port };
    if (!this.removed.has(id)) this.desiredOf(address)?.replace([], [udpFrontendElement(address)]);
    this.removed.set(id, address);
  }

  private desiredOf({ family }: FrontendAddress): DesiredRuleset | undefined {
    return this.tables.find((table) => table.family === family)?.managed.desired;
  }
}

function isServing({ ready, serving }: Backend): boolean {
  return ready || serving;
}

export interface UdpCleanup {
  readonly family: Family;
  readonly removed: readonly (readonly [id: string, address: FrontendAddress])[];
}
