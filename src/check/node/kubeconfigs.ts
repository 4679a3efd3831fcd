import { basename } from "node:path";
import type { Destination } from "../../balancer/destination.js";
import { formatEndpoint } from "../../base/address.js";
import { groupBy } from "../../base/collections.js";
import type { NodeKubeconfig } from "../../inspect/node/kubeconfigs.js";
import { pointsAt, readersOf } from "../../inspect/node/node.js";
import { type Check, failed, notChecked, ok, todo } from "../check.js";
import { remedyForSilentBalancer } from "./units.js";

export const kubeconfigsCheck: Check = {
  id: "kubeconfigs",
  run({ node, cluster }) {
    const { kubernetesDir } = node.settings;
    const { own, unreadable } = node.kubeconfigs;
    const unread = unreadable.find(({ path }) => path.startsWith(`${kubernetesDir}/`));
    if (own.length === 0)
      return notChecked(
        unread?.reason ?? `no kubeconfig is found in ${kubernetesDir}; --kubernetes-dir sets the folder`,
      );
    const pointingAt = (destination: Destination): NodeKubeconfig[] =>
      own.filter((each) => pointsAt(node, each, cluster?.listed.value) === destination);

    const [adopted, remaining] = [pointingAt("balancer"), pointingAt("elsewhere")];
    if (!node.balancer.status && adopted.length > 0)
      return failed(
        `${describeServers(adopted)}, where the balancer ${node.balancer.state === "stuck" ? "gives no answer" : "is not running"}`,
        remedyForSilentBalancer(node),
      );
    if (remaining.length > 0)
      return (node.balancer.status ? failed : todo)(
        `${describeServers(remaining)}, and not at the balancer`,
        "Run kubemoor adopt node.",
      );
    const outdated = adopted.flatMap(({ path, previous }) =>
      readersOf(node, path)
        .filter(({ startedAt }) => previous && node.files.hasChangedSince(path, startedAt))
        .map(({ name }) => `${name} started before ${basename(path)} changed, so it may still use ${previous?.server}`),
    );
    if (outdated.length > 0) return failed(outdated.join(", "), "Run kubemoor adopt node, which restarts it.");
    if (unread) return notChecked(unread.reason);
    return ok(`each kubeconfig in ${kubernetesDir} points at the balancer or at this node's own apiserver`);
  },
};

function describeServers(files: readonly NodeKubeconfig[]): string {
  const describe = (same: readonly NodeKubeconfig[], { server }: NodeKubeconfig): string =>
    `${same.map(({ path }) => path).join(" and ")} ${same.length > 1 ? "point" : "points"} at ${formatEndpoint(server)}`;
  return groupBy(files, ({ server }) => formatEndpoint(server))
    .map((same) => describe(same, same[0]))
    .join("; ");
}
