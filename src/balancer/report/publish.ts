import { type BalancerReport, reportPatch } from "../../api/annotations/balancer-report.js";
import type { NodeObject } from "../../api/objects.js";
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
import type { EpisodeLog } from "./episodes.js";
import { FleetSize } from "./fleet-size.js";
import { probeAgain, Responder } from "./responder.js";
import { summariseStatus } from "./report.js";
import { Reporter } from "./reporter.js";
import type { SavedHistory } from "./saved-history.js";

interface ReportSources {
  readonly pool: ClusterPool;
  readonly kubeconfig: KubeconfigFollower;
  readonly episodes: EpisodeLog;
  readonly saved: SavedHistory;
  status(): BalancerStatus;
  countConnections(replica: Replica): Promise<number>;
}

/** Keeps the balancer's report on its Node, until the returned function is called. */
export function publishReports(
  { pool, kubeconfig, episodes, saved, status, countConnections }: ReportSources,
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
  const fleetSize = new FleetSize(api, systemClock, problems);
  const reporter = new Reporter({
    intervalMs,
    problems,
    clock: systemClock,
    random: Math.random,
    isJoining: kubeconfig.context === undefined,
    async observe() {
      const { context } = kubeconfig;
      if (!context || !pool.isServing || !pool.identity?.anonymous) return undefined;
      const now = status();
      const content = summariseStatus(now, context.server, await addressesOf(context.server.host));
      // The permission comes with the one to follow drains. A count must not add to an outage.
      if (now.drains.isFollowed && content.unhealthy.length === 0) await fleetSize.countIfDue();
      return { ...content, history: episodes.episodes };
    },
    fleetSize: () => fleetSize.value,
    async publish(report, own) {
      // A balancer with other credentials than a kubelet's, as on a laptop, has no Node.
      const node = await nodeOfCredentials(api);
      if (!node) return;
      const drained = await Promise.all(
        report.drained.map(async (each) => ({ ...each, connections: await count(each.address) })),
      );
      const path = `/api/v1/nodes/${node}`;
      const history = await saved.forNode(async () => (await api.get<NodeObject>(path)).metadata, own);
      await api.patch(path, reportPatch({ ...report, drained }, history));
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
