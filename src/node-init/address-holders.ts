// Knows which Nodes have each address and which ask for it, so that a change to one Node costs the same among any number.

/** What one Node has to do with addresses. */
export interface AddressUse {
  /** An initialised Node has these in its status. */
  readonly has: readonly string[];
  readonly wants: readonly string[];
  readonly isReady: boolean;
}

/** Why a Node cannot be given an address. */
export type Rivalry =
  /** So many ask for it that no one of them is worth naming, and a name would change with each deletion. */
  | { readonly kind: "crowd" }
  /** The rival is new too, and asks for the same address. */
  | { readonly kind: "asks"; readonly node: string }
  /** `leaves` means that the rival now asks for another address. */
  | { readonly kind: "has" | "leaves" | "has and is not ready"; readonly node: string };

const CROWD = 3;

export class AddressHolders {
  private readonly uses = new Map<string, AddressUse>();
  private readonly owners = new NamesByIp();
  /** A new Node that asks for an address keeps the other new ones from it. */
  private readonly newcomers = new NamesByIp();
  private readonly waiting = new NamesByIp();

  /** Returns the Nodes that wait for an address whose rivals have changed. `use` is undefined for a Node that is gone. */
  set(name: string, use: AddressUse | undefined): string[] {
    const before = this.uses.get(name);
    const ips = [...new Set([before, use].flatMap((each) => (each ? [...each.has, ...each.wants] : [])))];
    const summaries = ips.map((ip) => this.summaryOf(ip));
    if (before) this.record(name, before, "delete");
    if (use) this.record(name, use, "add");
    return ips.flatMap((ip, index) => (this.summaryOf(ip) === summaries[index] ? [] : [...this.waiting.get(ip)]));
  }

  rivalryFor(ip: string, name: string): Rivalry | undefined {
    const newcomers = this.newcomers.get(ip);
    if (newcomers.size >= CROWD) return { kind: "crowd" };
    const [owner] = [...this.owners.get(ip)].filter((other) => other !== name).sort();
    if (owner) return { kind: this.holdOf(owner, ip), node: owner };
    const [newcomer] = [...newcomers].filter((other) => other !== name).sort();
    return newcomer ? { kind: "asks", node: newcomer } : undefined;
  }

  private holdOf(owner: string, ip: string): "has" | "leaves" | "has and is not ready" {
    const { wants = [], isReady } = this.uses.get(owner) ?? {};
    if (wants.length > 0 && !wants.includes(ip)) return "leaves";
    return isReady ? "has" : "has and is not ready";
  }

  private summaryOf(ip: string): string {
    const newcomers = this.newcomers.get(ip);
    if (this.waiting.get(ip).size === 0) return "";
    if (newcomers.size >= CROWD) return "crowd";
    const owners = Array.from(this.owners.get(ip), (owner) => `${owner} ${this.holdOf(owner, ip)}`);
    return [...owners, ...newcomers].sort().join();
  }

  private record(name: string, use: AddressUse, change: "add" | "delete"): void {
    if (change === "add") this.uses.set(name, use);
    else this.uses.delete(name);
    for (const ip of use.has) this.owners[change](ip, name);
    for (const ip of use.wants.filter((each) => !use.has.includes(each))) {
      this.waiting[change](ip, name);
      if (use.has.length === 0) this.newcomers[change](ip, name);
    }
  }
}

class NamesByIp {
  private readonly names = new Map<string, Set<string>>();

  get(ip: string): ReadonlySet<string> {
    return this.names.get(ip) ?? new Set();
  }

  add(ip: string, name: string): void {
    this.names.set(ip, (this.names.get(ip) ?? new Set<string>()).add(name));
  }

  delete(ip: string, name: string): void {
    const names = this.names.get(ip);
    names?.delete(name);
    if (names?.size === 0) this.names.delete(ip);
  }
}
