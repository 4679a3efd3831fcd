import type { LabProcess } from "../../../lab/process.js";
import { endpointChange, JOINING_NODE_NAME, SLICES } from "./objects.js";
import { PROXY, type Scenario } from "./scenario.js";

export type Daemons = Readonly<Record<"balancer" | "proxy" | "controller", LabProcess>>;

/** Nothing listens on this port of the first replica's host. */
export const DEAD_SERVER = "10.77.0.11:6444";

/** Starts all three on their default ports, in a state that fills the optional parts of their status and metrics. */
export async function startDaemons(scenario: Scenario): Promise<Daemons> {
  // Its own listener as a seed gives the balancer a problem to report.
  const seeds = `api.example.test,${DEAD_SERVER},127.0.0.1:7445`;
  const daemons = {
    balancer: scenario.spawn(`balancer --server ${seeds} --service-ip auto --metrics-listen 127.0.0.1:7447`),
    // A state folder that cannot be made does the same for the proxy.
    proxy: scenario.spawn(`${PROXY} --state-dir hosts/state`),
    controller: scenario.spawn("controller --replica-interval 1s --state-dir controller-state"),
  };
  // A second machine publishes its addresses, which gives the controller a Node to initialise.
  const host = await scenario.cluster.network.addHost(JOINING_NODE_NAME, 22);
  await scenario.output("node-ip --publish --family ipv4,ipv6 --state-dir joining-state", { host });
  await untilProxySynced(scenario, daemons.proxy);
  await scenario.api("PATCH", `${SLICES}/keys-ipv4`, endpointChange());
  return daemons;
}

/** It asks `status`, so that a route that has gone is reported as a missing fact. */
export async function untilProxySynced(scenario: Scenario, proxy: LabProcess): Promise<void> {
  await proxy.until("the proxy's first sync", async () => (await scenario.call("status proxy")).code === 0);
}
