import { reportPatch } from "../../api/annotations/balancer-report.js";
import type { ApiserverPool } from "../../apiservers/pool.js";
import { addressesOf } from "../../base/dns.js";
import { type Cancel, systemClock } from "../../base/time/clock.js";
import type { Problems } from "../../daemon/problems.js";
import { ApiClient } from "../../kube/api-client.js";
import { openBackgroundClient } from "../../kube/background.js";
import { nodeOfCredentials } from "../../kube/own-objects.js";
import type { KubeconfigFollower } from "../../kubeconfig/follow.js";
import type { BalancerStatus } from "../status.js";
import { summariseStatus } from "./report.js";
import { Reporter } from "./reporter.js";

interface ReportSources {
  readonly pool: ApiserverPool;
  readonly kubeconfig: KubeconfigFollower;
  status(): BalancerStatus;
}

/** Keeps the balancer's report on its Node, until the returned function is called. */
export function publishReports(
  { pool, kubeconfig, status }: ReportSources,
  intervalMs: number,
  problems: Problems,
): Cancel {
  const { client, close } = openBackgroundClient(pool);
  const api = new ApiClient(client);
  const reporter = new Reporter({
    intervalMs,
    problems,
    clock: systemClock,
    random: Math.random,
    isJoining: kubeconfig.context === undefined,
    async observe() {
      const { context } = kubeconfig;
      return context && pool.isServing && pool.identity?.anonymous
        ? summariseStatus(status(), context.server, await addressesOf(context.server.host))
        : undefined;
    },
    async publish(report) {
      // A balancer with other credentials than a kubelet's, as on a laptop, has no Node.
      const node = await nodeOfCredentials(api);
      if (node) await api.patch(`/api/v1/nodes/${node}`, reportPatch(report));
    },
  });
  return () => {
    reporter.close();
    close();
  };
}
