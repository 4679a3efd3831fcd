// UDP has no end of connection, so a sender with a fixed port would go on being sent to a backend that has gone.
import { canonicalIp, formatEndpoint } from "../base/address.js";
import { type Family, familyOf } from "../base/subnet.js";
import { eachUdpFlow, forgetUdpFlows, type TrackedFlow } from "../kernel/conntrack.js";
import { listElements, proxyTable } from "../kernel/nft.js";
import type { Claims, FrontChange } from "./claims.js";
import { type Front, frontId, nodePortId } from "./fronts.js";
import { UDP_SETS } from "./rules/frame.js";
import { udpTrace } from "./rules/front-parts.js";
import type { Backend } from "./slice.js";
import type { Table } from "./table.js";

type Place = Pick<Front, "family" | "host" | "port">;

/** Compares the kernel's UDP flows with the fronts. Even which fronts have gone is kept in the kernel, so a kill loses nothing. */
export class UdpFlows {
  /** Fronts that may have flows and no Service, by id. */
  private readonly retired = new Map<string, Place>();
  private readonly unchecked = new Set<Family>();

  constructor(
    private readonly claims: Claims,
    private readonly tables: readonly Table[],
  ) {}

  /** Takes over the UDP fronts that an earlier run left in the kernel, any of which may have gone since. */
  async adopt(family: Family): Promise<void> {
    const lists = Object.values(UDP_SETS).map((name) => listElements(proxyTable(family), "set", name));
    for (const element of (await Promise.all(lists)).flat()) {
      const [port, host] = element.split(" . ").reverse();
      this.retire({ family, host: host && canonicalIp(host), port: Number(port) });
    }
  }

  note(changes: readonly FrontChange[]): void {
    for (const { before, after } of changes) {
      const front = after ?? before;
      if (front?.servicePort.protocol !== "udp") continue;
      const remaining = new Set(after?.backends.filter(isServing).map(formatEndpoint));
      const hasLost = before?.backends.some((each) => isServing(each) && !remaining.has(formatEndpoint(each)));
      if (!before || !after || hasLost) this.unchecked.add(front.family);
      if (!after) this.retire(front);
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
      stale.set(`${formatEndpoint(flow.front)} ${formatEndpoint(flow.backend)}`, flow);
      count++;
    });
    for (const { front, backend } of stale.values()) await forgetUdpFlows(front, backend);
    return count;
  }

  /** A front that has come back and gone again since the job began has a new entry, and waits for the next. */
  finish({ retired }: Job): void {
    for (const [id, place] of retired) {
      if (this.retired.get(id) === place && this.retired.delete(id))
        this.ledgerOf(place)?.replace([udpTrace(place)], []);
    }
  }

  /** A flow to a backend that still serves is left alone, whatever the policy would choose for a new one. */
  private isStale({ front, backend }: TrackedFlow, nodePortIps: readonly string[]): boolean {
    const ids = [frontId("udp", front)];
    if (nodePortIps.includes(front.host)) ids.push(nodePortId("udp", front.port, familyOf(front.host)));
    const holder = ids.map((id) => this.claims.holderOf(id)).find(Boolean);
    if (!holder) return formatEndpoint(front) !== formatEndpoint(backend) && ids.some((id) => this.retired.has(id));
    return !holder.backends.some((each) => each.host === backend.host && each.port === backend.port && isServing(each));
  }

  private retire({ family, host, port }: Place): void {
    const id = host === undefined ? nodePortId("udp", port, family) : frontId("udp", { host, port });
    const place = { family, host, port };
    if (!this.retired.has(id)) this.ledgerOf(place)?.replace([], [udpTrace(place)]);
    this.retired.set(id, place);
  }

  private ledgerOf({ family }: Place): Table["ledger"] | undefined {
    return this.tables.find((table) => table.family === family)?.ledger;
  }
}

function isServing({ ready, serving }: Backend): boolean {
  return ready || serving;
}

export interface Job {
  readonly family: Family;
  readonly retired: readonly (readonly [id: string, place: Place])[];
}
