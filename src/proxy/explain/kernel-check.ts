// Follows the kernel's own maps as a packet would, and compares where it ends up with the decision.
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import type { Family } from "../../base/subnet.js";
import { type NftablesClient, withNftables } from "../../kernel/nftables/client.js";
import { INTEGER, type Packed } from "../../kernel/nftables/ruleset/data-types.js";
import { type NftSet, unpackVerdict } from "../../kernel/nftables/ruleset/objects.js";
import type { Verdict } from "../../kernel/nftables/ruleset/statements.js";
import { proxyTable } from "../../kernel/nftables/tables.js";
import { DNAT_CHAINS } from "../nftables/base-chains.js";
import { BASE_SETS, frontendKey, setsFor, unpackEndpoint } from "../nftables/base-sets.js";
import { AFFINITY_CHAIN_PREFIX, sourceRangeTarget } from "../nftables/frontend-objects.js";
import { type Frontend, type FrontendRoute, idOf } from "../routing/frontends.js";
import { outcomeOf } from "./describe-choice.js";
import type { KernelCheck } from "./types.js";

const NO_RULE = "no rule";

export async function checkKernel(frontends: readonly Frontend[]): Promise<KernelCheck> {
  try {
    const details = await withNftables((client) => differences(new TableReader(client), frontends));
    return { state: details.length > 0 ? "differs" : "agrees", details };
  } catch (error) {
    return { state: "not checked", details: [messageOf(error)] };
  }
}

async function differences(reader: TableReader, frontends: readonly Frontend[]): Promise<string[]> {
  for (const family of new Set(frontends.map((frontend) => frontend.family))) {
    if (!(await reader.translates(family))) return [`nftables table ${proxyTable(family)} is missing or has no rules`];
  }
  const details: string[] = [];
  for (const frontend of frontends) {
    const wanted = frontend.allowed && sourceRangeTarget(frontend, frontend.allowed).verdict;
    if ((await reader.verdictOf(frontend, BASE_SETS[frontend.family].sourceRanges))?.chain !== wanted?.chain)
      details.push(`${idOf(frontend)}: the kernel has other source ranges`);
    const { routes, insideRoutes } = setsFor(frontend);
    for (const [map, route, suffix] of [
      [routes, frontend.route, ""],
      [insideRoutes, frontend.insideRoute, " from inside"],
    ] as const) {
      const [expected, actual] = [describeRoute(route), await reader.follow(frontend, map)];
      if (expected !== actual)
        details.push(`${idOf(frontend)}${suffix}: the decision is ${expected}, and the kernel has ${actual}`);
    }
  }
  return details;
}

function describeRoute(route: FrontendRoute | undefined): string {
  if (!route) return NO_RULE;
  return route.choice.backends.map(formatEndpoint).sort().join(", ") || outcomeOf(route.choice);
}

class TableReader {
  private readonly maps = new Map<string, Promise<Map<Packed, Packed>>>();

  constructor(private readonly client: NftablesClient) {}

  async translates(family: Family): Promise<boolean> {
    const chains = await Promise.all(DNAT_CHAINS.map((name) => this.client.listDnatTargets(proxyTable(family), name)));
    return chains.every((rules) => rules.length > 0);
  }

  async verdictOf(frontend: Frontend, map: NftSet): Promise<Verdict | undefined> {
    const packed = (await this.read(frontend.family, map.name)).get(keyOf(frontend));
    return packed === undefined ? undefined : unpackVerdict(packed);
  }

  async follow(frontend: Frontend, map: NftSet): Promise<string> {
    const { code = NO_RULE, chain } = (await this.verdictOf(frontend, map)) ?? {};
    if (chain === undefined) return code === "accept" ? "reject" : code;
    const rules = await this.client.listDnatTargets(proxyTable(frontend.family), chain);
    const backends =
      chain.startsWith(AFFINITY_CHAIN_PREFIX) || rules.length === 0
        ? rules.flatMap((to) => (to ? formatEndpoint(to) : []))
        : await this.slotsOf(frontend, chain);
    return [...new Set(backends)].sort().join(", ") || "an empty chain";
  }

  /** A map of backends has its chain's name, which ends in the number of slots. */
  private async slotsOf(frontend: Frontend, name: string): Promise<string[]> {
    const slots = await this.read(frontend.family, name);
    return Array.from({ length: Number(name.split("_").at(-1)) }, (_, slot) => {
      const packed = slots.get(keyOf(frontend) + INTEGER.pack(slot));
      const { host, port = 0 } = packed ? unpackEndpoint(frontend.family, packed) : {};
      return host ? formatEndpoint({ host, port }) : "a missing map element";
    });
  }

  private read(family: Family, name: string): Promise<Map<Packed, Packed>> {
    const map = this.maps.get(`${family} ${name}`) ?? this.client.listElements(proxyTable(family), name);
    this.maps.set(`${family} ${name}`, map);
    return map;
  }
}

function keyOf(frontend: Frontend): Packed {
  return frontendKey(frontend, frontend.servicePort.protocol);
}
