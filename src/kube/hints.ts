// Finds more addresses to try while no known apiserver serves. An address is only a hint: TLS verifies whatever answers there.
import * as z from "zod";
import type { ApiserverPool } from "../apiservers/pool.js";
import { canonicalIp, type Endpoint, parseServer } from "../base/address.js";
import { type Cancel, SECOND, systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import { statusIfRunning } from "../daemon/admin-client.js";

/** A seed that works has answered by then, so a healthy start asks nobody. */
const FIRST_WAIT_MS = SECOND;
/** Asking the balancer costs one request on loopback. */
const INTERVAL_MS = 2 * SECOND;

const balancerStatus = z.object({ replicas: z.array(z.object({ address: z.string(), state: z.string() })) });
const BALANCER = { daemon: "balancer", field: "replicas", remedy: "", stuckRemedy: "" } as const;

/** Gives the pool the healthy replicas of this node's balancer, or else a pod's in-cluster address, until the returned function is called. */
export function followHints(pool: ApiserverPool, balancerAdmin: Endpoint | undefined): Cancel {
  const task = new PeriodicTask(systemClock, async () => {
    if (pool.isServing) return INTERVAL_MS;
    const { healthy, unready } = await replicasOf(balancerAdmin);
    if (healthy.length > 0) pool.roster.setHints(healthy, "this node's balancer");
    // Those that answer can at least say what is wrong.
    else if (unready.length > 0) pool.roster.setHints([...unready, ...inClusterAddress()], "this node's balancer");
    else pool.roster.setHints(inClusterAddress(), "the pod's environment");
    return INTERVAL_MS;
  });
  const cancelStart = systemClock.after(FIRST_WAIT_MS, () => void task.run());
  return () => {
    cancelStart();
    void task.stop();
  };
}

async function replicasOf(admin: Endpoint | undefined): Promise<Record<"healthy" | "unready", Endpoint[]>> {
  try {
    const { replicas } = balancerStatus.parse(await statusIfRunning<z.input<typeof balancerStatus>>(BALANCER, admin));
    const inState = (...wanted: string[]): Endpoint[] =>
      replicas.filter(({ state }) => wanted.includes(state)).map(({ address }) => parseServer(address));
    return { healthy: inState("healthy"), unready: inState("unready", "suspect") };
  } catch {
    // A node need not run a balancer. The calls that fail meanwhile say that no apiserver answers.
    return { healthy: [], unready: [] };
  }
}

export function inClusterAddress(): Endpoint[] {
  const [host, port] = [
    canonicalIp(process.env.KUBERNETES_SERVICE_HOST ?? ""),
    Number(process.env.KUBERNETES_SERVICE_PORT),
  ];
  return host && port > 0 ? [{ host, port }] : [];
}
