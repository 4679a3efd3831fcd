// The steps by which a node leaves the control plane and comes back. Each can be repeated.
import { join } from "node:path";
import type { Maintenance } from "../../api/annotations/maintenance.js";
import { valueOf } from "../../api/reading.js";
import { MINUTE, SECOND, sleep } from "../../base/time/clock.js";
import { pollUntilClear } from "../../base/time/poll.js";
import { KUBELET_UNIT } from "../../deploy/units.js";
import { APISERVER, ETCD } from "../../inspect/node/node.js";
import { waitUntil } from "../plan.js";
import { chooseSuccessor } from "./refusals.js";
import type { MaintenanceAction, MaintenancePorts } from "./state.js";

/** A drain reaches the balancers through a watch. A client whose balancer is later loses no request, but may wait a second. */
const DRAIN_SPREADS_MS = SECOND;
/** Two minutes allow for a --shutdown-delay-duration as long as OpenShift's. */
const PORT_CLOSES_TIMEOUT_MS = 2 * MINUTE;
/** The last requests get an admission webhook's default timeout. The apiserver itself would wait a minute, for watches that never end. */
export const LAST_REQUESTS_MS = 10 * SECOND;
/** The kubelet waits up to 5 minutes before it starts a container that has ended several times of late. */
const READY_TIMEOUT_MS = 6 * MINUTE;
/** A command may only have set a restart going, so good health must last this long. */
const STEADY_MS = 3 * SECOND;
/** A kubelet that misses the notification reads its manifests again within 20 s. */
const MANIFEST_NOTICED_MS = 25 * SECOND;
/** Each look is a TLS handshake with the apiserver and with each member of etcd. */
const HEALTH_POLL_MS = SECOND / 2;
const PROCESS_POLL_MS = 100;

export function recordStage(summary: string, maintenance: Maintenance): MaintenanceAction {
  return { summary, apply: ({ api }) => api.record(maintenance) };
}

/** An operator's `undrain` or `forget` is not undone. A drain that they have added meanwhile is kept. */
export async function advanceTo(stage: Maintenance["stage"], { api }: MaintenancePorts): Promise<void> {
  const maintenance = await api.readMaintenance();
  if (!maintenance) throw new Error("kubemoor undrain or forget has ended this maintenance");
  await api.record({ ...maintenance, stage });
}

/** The kubelet starts it again, so no kill of this command leaves it stopped. */
export function sendClientsAway(pid: number): MaintenanceAction {
  return {
    summary: "send the apiserver SIGTERM, so that it tells its clients to move",
    async apply(ports) {
      const { api, clock } = ports;
      await sleep(clock, DRAIN_SPREADS_MS);
      // A second signal would end it at once, and a killed run may have sent the first.
      if ((await api.apiserverPort()) === "open") signal(ports, pid);
      const look = async (): Promise<string | undefined> =>
        isRunning(ports, pid) && (await api.apiserverPort()) !== "closed"
          ? "the apiserver still takes requests"
          : undefined;
      await waitUntil(look, PORT_CLOSES_TIMEOUT_MS, ports);
    },
  };
}

export function endApiserver(pid: number): MaintenanceAction {
  return {
    summary: "let it finish its requests, and then end its watches, execs and followed logs",
    async apply(ports) {
      const { clock } = ports;
      const look = async (): Promise<true | undefined> => isRunning(ports, pid) || undefined;
      await pollUntilClear(look, { clock, intervalMs: PROCESS_POLL_MS, deadline: clock.now() + LAST_REQUESTS_MS });
      signal(ports, pid);
      await waitUntil(
        async () => (await look()) && `the apiserver, process ${pid}, does not exit`,
        LAST_REQUESTS_MS,
        ports,
      );
    },
  };
}

export const AWAIT_APISERVER: MaintenanceAction = {
  summary: "wait until the kubelet has started the apiserver again, and that is ready",
  apply: (ports) => waitUntil(() => ports.api.whyNotServing(), READY_TIMEOUT_MS, ports, HEALTH_POLL_MS),
};

export const MOVE_LEADER: MaintenanceAction = {
  summary: "move etcd's leadership away, if this node's member has it",
  async apply({ api }) {
    const members = valueOf(await api.etcdMembers());
    const leader = members.find(({ isLeader, isOnThisNode }) => isLeader && isOnThisNode);
    const successor = chooseSuccessor(members);
    if (leader && successor) await api.moveLeader(leader, successor);
  },
};

export function awaitFitness(kubernetesDir: string, timeoutMs: number = READY_TIMEOUT_MS): MaintenanceAction {
  return {
    summary: "wait until this node's etcd member and apiserver are healthy, and agree with the others",
    apply(ports) {
      const { api, clock, host } = ports;
      let healthySince = Infinity;
      const look = async (): Promise<string | undefined> => {
        if (await host.isShuttingDown()) return "this node is shutting down";
        // The apiserver may run on with a manifest that will fail at the kubelet's next start.
        if (!(await host.unit(KUBELET_UNIT)).isActive) return `${KUBELET_UNIT} is not running`;
        const why = (await findPendingRestart(ports, kubernetesDir)) ?? (await whyUnhealthy(ports));
        healthySince = why ? Infinity : Math.min(healthySince, clock.now());
        if (why) return why;
        if (clock.now() - healthySince < STEADY_MS) return "this node is healthy, and must stay so for a moment";
        return api.whyDisagreeing();
      };
      return waitUntil(look, timeoutMs, ports, HEALTH_POLL_MS);
    },
  };
}

async function whyUnhealthy({ api }: MaintenancePorts): Promise<string | undefined> {
  const [members, replica] = await Promise.all([api.etcdMembers(), api.whyNotServing()]);
  const own = members.value?.find(({ isOnThisNode }) => isOnThisNode);
  return replica ?? members.unknown ?? (own?.trouble && `etcd member ${own.name} is not healthy (${own.trouble})`);
}

/** A manifest may change in a way that restarts nothing, so this is an obstacle only for as long as the kubelet needs to notice. */
async function findPendingRestart(
  { host, clock }: MaintenancePorts,
  kubernetesDir: string,
): Promise<string | undefined> {
  for (const program of [ETCD, APISERVER]) {
    const path = join(kubernetesDir, "manifests", `${program}.yaml`);
    const { changedAt = -Infinity } = (await host.read(path))?.value ?? {};
    const isOlder = host.programs(program).some(({ startedAt }) => startedAt < changedAt);
    if (isOlder && clock.wallTime() - changedAt < MANIFEST_NOTICED_MS) return `the kubelet has yet to act on ${path}`;
  }
  return undefined;
}

function isRunning({ host }: MaintenancePorts, pid: number): boolean {
  return host.programs(APISERVER).some((each) => each.pid === pid);
}

function signal(ports: MaintenancePorts, pid: number): void {
  if (isRunning(ports, pid)) ports.host.stopProgram(pid);
}
