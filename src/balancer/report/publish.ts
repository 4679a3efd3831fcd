import { type BalancerReport, reportPatch } from "../../api/annotations/balancer-report.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { addressesOf } from "../../base/dns.js";
import { type Cancel, systemClock } from "../../base/time/clock.js";
import type { Problems } from "../../daemon/problems.js";
import { ApiClient } from "../../kube/api-client.js";
import { openBackgroundClient } from "../../kube/background.js";
import type { ClusterPool } from "../../kube/cluster-pool.js";
import { nodeOfCredentials } from "../../kube/own-objects.js";
import type { KubeconfigFollower } from "../../kubeconfig/follow.js";
import type { BalancerStatus } from "../status.js";
import { probeAgain, Responder } from "./responder.js";
import { summariseStatus } from "./report.js";
import { Reporter } from "./reporter.js";

interface ReportSources {
  readonly pool: ClusterPool;
  readonly kubeconfig: KubeconfigFollower;
  status(): BalancerStatus;
  countConnections(replica: Replica): Promise<number>;
}

/** Keeps the balancer's report on its Node, until the returned function is called. */
export function publishReports(
  { pool, kubeconfig, status, countConnections }: ReportSources,
  intervalMs: number,
  problems: Problems,
): Cancel {
  const { client, close } = openBackgroundClient(pool);
  const api = new ApiClient(client);
  const count = async (address: string): Promise<number | null> => {
    const replica = pool.picker.get(address);
    // `status` already says that conntrack cannot be read.
    return replica ? countConnections(replica).catch(() => null) : 0;
  };
  let published: BalancerReport["drained"] = [];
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
      if (!node) return;
      const drained = await Promise.all(
        report.drained.map(async (each) => ({ ...each, connections: await count(each.address) })),
      );
      await api.patch(`/api/v1/nodes/${node}`, reportPatch({ ...report, drained }));
      published = drained;
    },
  });
  const responder = new Responder({
    clock: systemClock,
    random: Math.random,
    probe: () => probeAgain(pool.picker.order, systemClock),
    report: () => reporter.reportNow(),
    async hasEmptied() {
      const counts = await Promise.all(published.filter((each) => each.connections).map((each) => count(each.address)));
      return counts.includes(0);
    },
  });
  pool.drains.on("report request", (request) => responder.take(request));
  return () => {
    responder.close();
    reporter.close();
    close();
  };
}
