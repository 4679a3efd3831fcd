// Predicts the address that a stock kubelet would report for the node, by following the kubelet's own steps.
import { type Family, familyOf, isRoutable, storedIp } from "../base/subnet.js";
import { kubeletsDefaultLinks, type Link } from "../kernel/links.js";
import { addressesOf } from "../base/dns.js";

export interface KubeletGuess {
  readonly nodeIp: "unset" | "0.0.0.0" | "::";
  readonly cloudProvider: "none" | "external";
  readonly address: string | null;
  readonly how: string;
}

export async function predictKubelet(nodeName: string, links: readonly Link[]): Promise<KubeletGuess[]> {
  const [named, defaults] = await Promise.all([addressesOf(nodeName), kubeletsDefaultLinks()]);
  const routable = (name: string): string[] =>
    links
      .flatMap((link) => (link.name === name && link.isUp ? link.addresses.map(({ ip }) => ip) : []))
      .filter(isRoutable);

  const guess = (families: readonly Family[]): Pick<KubeletGuess, "address" | "how"> => {
    if (storedIp(nodeName)) return { address: nodeName, how: "the node's name is an address" };
    const own = named.filter(
      (ip) => isRoutable(ip) && links.some(({ addresses }) => addresses.some((each) => each.ip === ip)),
    );
    const resolved = own.find((ip) => familyOf(ip) === families[0]) ?? own[0];
    if (resolved) return { address: resolved, how: `${nodeName} resolves to it` };
    for (const family of families) {
      for (const link of defaults[family]) {
        const address = [...routable(link), ...routable("lo")].find((ip) => familyOf(ip) === family);
        if (address) return { address, how: `the first address for the default route on ${link}` };
      }
    }
    return { address: null, how: "the kubelet finds no default route with an address" };
  };
  return (["none", "external"] as const).flatMap((cloudProvider) =>
    (["unset", "0.0.0.0", "::"] as const).map((nodeIp) => ({
      nodeIp,
      cloudProvider,
      ...(cloudProvider === "external" && nodeIp === "unset"
        ? { address: null, how: "the kubelet waits for the cloud provider" }
        : guess(nodeIp === "::" ? [6, 4] : [4, 6])),
    })),
  );
}
