// Follows the kernel's own maps as a packet would, and compares where it ends up with the decision.
import { isDeepStrictEqual } from "node:util";
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import type { Family } from "../../base/subnet.js";
import { DECLARATIONS_ONLY, type NftablesClient, withNftables } from "../../kernel/nftables/client.js";
import { INTEGER, type Packed, PORT } from "../../kernel/nftables/ruleset/data-types.js";
import { SOURCE } from "../../kernel/nftables/ruleset/fields.js";
import { type NftSet, unpackVerdict } from "../../kernel/nftables/ruleset/objects.js";
import { printRule } from "../../kernel/nftables/ruleset/print.js";
import { DROP, inSubnet, RETURN, type Verdict } from "../../kernel/nftables/ruleset/statements.js";
import { proxyTable } from "../../kernel/nftables/tables.js";
import { AFFINITY_CHAIN_PREFIX } from "../nftables/affinity.js";
import { DNAT_CHAINS, REFUSE_CHAIN } from "../nftables/base-chains.js";
import { BASE_SETS, frontendKey, setsFor, unpackEndpoint } from "../nftables/base-sets.js";
import { sourceRangeTarget } from "../nftables/source-ranges.js";
import { digest } from "../nftables/targets.js";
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
    if (!(await reader.hasSourceRangesOf(frontend)))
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
    const table = proxyTable(family);
    const listed = (await this.client.listTable(table, DECLARATIONS_ONLY))?.chains;
    const names = DNAT_CHAINS.filter((name) => listed?.has(name));
    const chains = await Promise.all(names.map((name) => this.client.listDnatTargets(table, name)));
    return names.length > 0 && chains.every((rules) => rules.length > 0);
  }

  async verdictOf(frontend: Frontend, map: NftSet): Promise<Verdict | undefined> {
    const packed = (await this.read(frontend.family, map.name)).get(keyOf(frontend));
    return packed === undefined ? undefined : unpackVerdict(packed);
  }

  async hasSourceRangesOf(frontend: Frontend): Promise<boolean> {
    const { verdict, objects = [] } = sourceRangeTarget(frontend) ?? {};
    const actual = await this.verdictOf(frontend, BASE_SETS[frontend.family].sourceRanges);
    if (actual?.chain !== verdict?.chain) return actual !== undefined && actual.chain === ruleChainOf(frontend);
    for (const { name } of objects.filter((object) => object.kind === "set")) {
      const wanted = objects.flatMap((each) => (each.kind === "element" && each.set === name ? [each.key] : []));
      const held = [...(await this.read(frontend.family, name)).keys()].filter((key) =>
        key.startsWith(keyOf(frontend)),
      );
      if (!isDeepStrictEqual(new Set(held), new Set(wanted))) return false;
    }
    return true;
  }

  async follow(frontend: Frontend, map: NftSet): Promise<string> {
    const { code = NO_RULE, chain } = (await this.verdictOf(frontend, map)) ?? {};
    if (chain === REFUSE_CHAIN) return "reject";
    if (chain === undefined) return code === "accept" ? "reject" : code;
    const backends = chain.startsWith(AFFINITY_CHAIN_PREFIX)
      ? (await this.client.listDnatTargets(proxyTable(frontend.family), chain)).flatMap((to) =>
          to ? formatEndpoint(to) : [],
        )
      : await this.slotsOf(frontend, chain);
    return [...new Set(backends)].sort().join(", ") || "an empty chain";
  }

  private async slotsOf(frontend: Frontend, chain: string): Promise<string[]> {
    const pick = await this.client.findRandomDnat(proxyTable(frontend.family), chain);
    if (!pick) return [];
    const slots = await this.read(frontend.family, pick.set);
    return Array.from({ length: pick.count }, (_, slot) => {
      // A pool's map has neither a frontend in its keys nor a port in its values.
      const packed = slots.get((pick.port ? "" : keyOf(frontend)) + INTEGER.pack(slot));
      const withPort = packed && packed + (pick.port ? PORT.pack(pick.port) : "");
      const { host, port = 0 } = withPort ? unpackEndpoint(frontend.family, withPort) : {};
      return host ? formatEndpoint({ host, port }) : "a missing map element";
    });
  }

  private read(family: Family, name: string): Promise<Map<Packed, Packed>> {
    const map = this.maps.get(`${family} ${name}`) ?? this.client.listElements(proxyTable(family), name);
    this.maps.set(`${family} ${name}`, map);
    return map;
  }
}

/** Nodes are upgraded before the proxy, so this command meets the rules of 0.2, which named a chain after a rule for each range. */
function ruleChainOf({ family, allowed }: Frontend): string | undefined {
  const rules = allowed?.map((subnet) => [inSubnet(SOURCE[family], subnet), RETURN]);
  return rules && `allow_${digest([...rules, [DROP]].map(printRule))}`;
}

function keyOf(frontend: Frontend): Packed {
  return frontendKey(frontend, frontend.servicePort.protocol);
}
