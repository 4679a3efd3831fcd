// Follows the kernel's own maps as a packet would, and compares where it ends up with the decision.
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { type Family, storedIp } from "../../base/subnet.js";
import { isInUse, listChain, listElements, proxyTable } from "../../kernel/nftables/nft.js";
import { CHECKSUM_SET } from "../nftables/base-chains.js";
import { sourceRangeTarget } from "../nftables/frontend-objects.js";
import { type Frontend, type FrontendRoute, idOf } from "../routing/frontends.js";
import { outcomeOf } from "./describe-choice.js";
import type { KernelCheck } from "./types.js";

const PROTOCOL_NUMBERS = { tcp: 6, udp: 17, sctp: 132 };

export async function checkKernel(frontends: readonly Frontend[]): Promise<KernelCheck> {
  const reader = new TableReader();
  const details: string[] = [];
  try {
    for (const family of new Set(frontends.map((frontend) => frontend.family))) {
      if (!(await isInUse(proxyTable(family), CHECKSUM_SET)))
        return { state: "differs", details: [`nftables table ${proxyTable(family)} is missing or has no rules`] };
    }
    for (const frontend of frontends) {
      if (
        (await reader.verdictOf(frontend, "restricted_fronts")) !==
        (frontend.allowed && sourceRangeTarget(frontend, frontend.allowed).verdict)
      )
        details.push(`${idOf(frontend)}: the kernel has other source ranges`);
      const map = frontend.host === undefined ? "nodeports" : "fronts";
      for (const [name, route, suffix] of [
        [map, frontend.route, ""],
        [`inside_${map}`, frontend.insideRoute, " from inside"],
      ] as const) {
        const [expected, actual] = [describeRoute(route), await reader.follow(frontend, name)];
        if (expected !== actual)
          details.push(`${idOf(frontend)}${suffix}: the decision is ${expected}, and the kernel has ${actual}`);
      }
    }
  } catch (error) {
    return { state: "not checked", details: [messageOf(error)] };
  }
  return { state: details.length > 0 ? "differs" : "agrees", details };
}

const NO_RULE = "no rule";

function describeRoute(route: FrontendRoute | undefined): string {
  if (!route) return NO_RULE;
  return route.choice.backends.map(formatEndpoint).sort().join(", ") || outcomeOf(route.choice);
}

class TableReader {
  private readonly maps = new Map<string, Promise<Map<string, string>>>();

  async verdictOf(frontend: Frontend, map: string): Promise<string | undefined> {
    return (await this.read(frontend.family, map)).get(listedKey(frontend));
  }

  async follow(frontend: Frontend, map: string): Promise<string> {
    const [{ family }, key, verdict] = [frontend, listedKey(frontend), await this.verdictOf(frontend, map)];
    const chain = /^goto (\w+)$/.exec(verdict ?? "")?.[1];
    if (!chain) return verdict === "accept" ? "reject" : (verdict ?? NO_RULE);

    const slots = chain.startsWith("sticky_") ? 0 : Number(chain.split("_").at(-1));
    const rules = (slots === 0 && (await listChain(proxyTable(family), chain))) || "";
    const backends = slots > 0 ? await this.read(family, chain) : undefined;
    const found = backends
      ? Array.from({ length: slots }, (_, slot) => backends.get(`${key} . ${slot}`)?.split(" . ") ?? [])
      : Array.from(rules.matchAll(/dnat to \[?([^\s\]]+)\]?:(\d+)$/gm), (match) => match.slice(1));
    const addresses = found.map(([ip, number]) =>
      ip ? formatEndpoint({ host: canonical(ip), port: Number(number) }) : "a missing map element",
    );
    return [...new Set(addresses)].sort().join(", ") || "an empty chain";
  }

  private read(family: Family, name: string): Promise<Map<string, string>> {
    const pairs = async (): Promise<Map<string, string>> => {
      const elements = await listElements(proxyTable(family), "map", name);
      return new Map(
        elements
          .map((element) => element.split(" : "))
          .map(([key = "", value = ""]) => [key.replace(/^\S+/, canonical), value]),
      );
    };
    const map = this.maps.get(`${family} ${name}`) ?? pairs();
    this.maps.set(`${family} ${name}`, map);
    return map;
  }
}

function listedKey({ host, servicePort, port }: Frontend): string {
  return [host, PROTOCOL_NUMBERS[servicePort.protocol], port].filter(Boolean).join(" . ");
}

function canonical(word: string): string {
  return storedIp(word) ?? word;
}
