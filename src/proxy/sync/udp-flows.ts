// UDP has no end of connection, so a sender with a fixed port would go on being sent to a backend that has gone.
import { canonicalIp, formatEndpoint } from "../../base/address.js";
import { type Family, familyOf } from "../../base/subnet.js";
import { eachUdpFlow, forgetUdpFlows, type TrackedFlow } from "../../kernel/conntrack.js";
import { listElements, proxyTable } from "../../kernel/nftables/nft.js";
import { UDP_SETS } from "../nftables/base-chains.js";
import { udpTrace } from "../nftables/frontend-objects.js";
import { type Frontend, frontendId, nodePortId } from "../routing/frontends.js";
import type { AddressOwnership, FrontendChange } from "../routing/ownership.js";
import type { Backend } from "../watch/slice.js";
import type { ProxyTable } from "./table.js";

type Place = Pick<Frontend, "family" | "host" | "port">;

/** Compares the kernel's UDP flows with the fronts. Even which fronts have gone is kept in the kernel, so a kill loses nothing. */
export class UdpFlows {
  /** Fronts that may have flows and no Service, by id. */
  private readonly retired = new Map<string, Place>();
  private readonly unchecked = new Set<Family>();

  constructor(
    private readonly ownership: AddressOwnership,
    private readonly tables: readonly ProxyTable[],
  ) {}

  /** Takes over the UDP fronts that an earlier run left in the kernel, any of which may have gone since. */
  async adopt(family: Family): Promise<void> {
    const lists = Object.values(UDP_SETS).map((name) => listElements(proxyTable(family), "set", name));
    for (const element of (await Promise.all(lists)).flat()) {
      const [port, host] = element.split(" . ").reverse();
      this.retire({ family, host: host && canonicalIp(host), port: Number(port) });
    }
  }

  note(changes: readonly FrontendChange[]): void {
    for (const { before, after } of changes) {
      const frontend = after ?? before;
      if (frontend?.servicePort.protocol !== "udp") continue;
      const remaining = new Set(after?.backends.filter(isServing).map(formatEndpoint));
      const hasLost = before?.backends.some((each) => isServing(each) && !remaining.has(formatEndpoint(each)));
      if (!before || !after || hasLost) this.unchecked.add(frontend.family);
      if (!after) this.retire(frontend);
    }
  }

  recheck(families: readonly Family[]): void {
    for (const family of families) this.unchecked.add(family);
  }

  /** Call it when the kernel holds the latest rules. It returns a job for each family that needs one, to be run later. */
  takeJobs(): Job[] {
    const jobs = Array.from(this.unchecked, (family) => ({
      family,
      retired: [...this.retired].filter(([, place]) => place.family === family),
    }));
    this.unchecked.clear();
    return jobs;
  }

  /** Resolves to the number of flows that it removed. */
  async clean(family: Family, nodePortIps: readonly string[]): Promise<number> {
    const stale = new Map<string, TrackedFlow>();
    let count = 0;
    await eachUdpFlow(family, (flow) => {
      if (!this.isStale(flow, nodePortIps)) return;
      stale.set(`${formatEndpoint(flow.frontend)} ${formatEndpoint(flow.backend)}`, flow);
      count++;
    });
    for (const { frontend, backend } of stale.values()) await forgetUdpFlows(frontend, backend);
    return count;
  }

  /** A front that has come back and gone again since the job began has a new entry, and waits for the next. */
  finish({ retired }: Job): void {
    for (const [id, place] of retired) {
      if (this.retired.get(id) === place && this.retired.delete(id))
        this.desiredOf(place)?.replace([udpTrace(place)], []);
    }
  }

  /** A flow to a backend that still serves is left alone, whatever the policy would choose for a new one. */
  private isStale({ frontend, backend }: TrackedFlow, nodePortIps: readonly string[]): boolean {
    const ids = [frontendId("udp", frontend)];
    if (nodePortIps.includes(frontend.host)) ids.push(nodePortId("udp", frontend.port, familyOf(frontend.host)));
    const holder = ids.map((id) => this.ownership.holderOf(id)).find(Boolean);
    if (!holder) return formatEndpoint(frontend) !== formatEndpoint(backend) && ids.some((id) => this.retired.has(id));
    return !holder.backends.some((each) => each.host === backend.host && each.port === backend.port && isServing(each));
  }

  private retire({ family, host, port }: Place): void {
    const id = host === undefined ? nodePortId("udp", port, family) : frontendId("udp", { host, port });
    const place = { family, host, port };
    if (!this.retired.has(id)) this.desiredOf(place)?.replace([], [udpTrace(place)]);
    this.retired.set(id, place);
  }

  private desiredOf({ family }: Place): ProxyTable["desired"] | undefined {
    return this.tables.find((table) => table.family === family)?.desired;
  }
}

function isServing({ ready, serving }: Backend): boolean {
  return ready || serving;
}

export interface Job {
  readonly family: Family;
  readonly retired: readonly (readonly [id: string, place: Place])[];
}
