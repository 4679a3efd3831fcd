import { expect, onTestFinished } from "vitest";
import type { Host } from "../../lab/network/host.js";
import { spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { EVENTUALLY } from "./lab.js";

/** Resolves once kube-proxy has written both families' rules. It ends with the test, and its rules stay. */
export async function startStockProxy(node: Host, flags: readonly string[], mode = "nftables") {
  const stock = spawnKubeProxy(node, [...flags, `--proxy-mode=${mode}`]);
  onTestFinished(async () => void (await stock.stop()));
  await untilKubeProxySynced(stock, [4, 6]);
  return stock;
}

/** Does at once what 30 s with no proxy would. */
export function endLease(node: Host) {
  return node.nft("flush set ip kubemoor_proxy lease; flush set ip6 kubemoor_proxy lease");
}

export function untilKubeProxyIsDisarmed({ process }: { process: { stderr: string } }) {
  return expect.poll(() => process.stderr, EVENTUALLY).toContain("its stale rules no longer translate anything");
}
