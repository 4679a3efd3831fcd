// Reads whether this machine's kernel can hold kubemoor's rules, and how it reaches the cluster.
import { release } from "node:os";
import { type Reading, readingOf } from "../../api/reading.js";
import { messageOf } from "../../base/errors.js";
import { requireConntrack } from "../../kernel/conntrack.js";
import { hasKernelReason } from "../../kernel/errors.js";
import { hasRoute } from "../../kernel/route.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { type HostNetwork, readHostNetwork } from "../../node-ip/host-network.js";
import { dryRunRules } from "../../proxy/nftables/dry-run.js";
import type { ObservedCluster } from "../cluster/cluster.js";

/** `npm run test:hosts` sends packets on no older kernel. */
export const MIN_KERNEL = "5.10";

export interface ObservedKernel {
  readonly release: string;
  readonly isTooOld: boolean;
  /** Why a dry run of the proxy's rules failed, or undefined if that passed. Only root can know. */
  readonly refusal: Reading<string | undefined>;
  readonly hasRouteToClusterIp: boolean;
  readonly network: Reading<HostNetwork>;
}

export async function observeKernel(cluster: ObservedCluster | undefined): Promise<ObservedKernel> {
  const clusterIp = cluster?.clusterIp.value;
  const refusal = await requireConntrack()
    .then(dryRunRules)
    .then(
      () => ({ value: undefined }),
      (error: unknown) =>
        hasKernelReason(error, "not-permitted") ? { unknown: messageOf(error) } : { value: messageOf(error) },
    );
  return {
    release: release(),
    isTooOld: release().localeCompare(MIN_KERNEL, "en", { numeric: true }) < 0,
    refusal,
    hasRouteToClusterIp: clusterIp !== undefined && (await hasRoute({ host: clusterIp, port: HTTPS_PORT })),
    network: await readingOf(readHostNetwork(cluster?.members.map(({ client }) => client.endpoint.host) ?? [])),
  };
}
