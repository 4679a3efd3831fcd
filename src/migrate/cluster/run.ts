// Runs `kubemoor adopt cluster` and `kubemoor revert cluster`: it observes once, plans, and applies.
import { hasStatusCode } from "../../api/errors.js";
import type { Endpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { foregroundClock } from "../../base/time/clock.js";
import { crds } from "../../deploy/crds.js";
import { buildProxy } from "../../deploy/manifests.js";
import { allPermissions } from "../../deploy/rbac.js";
import { observeCluster } from "../../inspect/cluster/cluster.js";
import { observeInstallation } from "../../inspect/cluster/installation.js";
import type { Session } from "../../kube/session.js";
import type { Context } from "../../kubeconfig/load.js";
import { testOldServer } from "../../workstation/node-balancer/test-request.js";
import { carryOut, type ChangePlan, type PlanOptions, type PlanOutcome } from "../plan.js";
import type { ClusterPorts } from "./actions.js";
import { adoptedController } from "./controller.js";
import type { ClusterState } from "./difference.js";
import { previewObject } from "./objects.js";
import {
  addressesToRestore,
  endpointsIn,
  loadBalancerHosts,
  planClusterAdoption,
  planClusterReversion,
} from "./plans.js";
import { describeRemainingUsers } from "./remaining.js";
import type { ProxyChoice } from "./service-proxy.js";

export async function adoptCluster(
  session: Session,
  {
    proxy: choice,
    controllerImage,
  }: { readonly proxy: ProxyChoice | undefined; readonly controllerImage: string | undefined },
  options: PlanOptions,
): Promise<PlanOutcome> {
  const cluster = await observeState(session);
  const { kubeProxyConfig, nodes } = cluster.installation;
  const nodeSelector = choice?.label && Object.fromEntries([choice.label]);
  const daemonSet =
    choice && buildProxy({ image: choice.image }, kubeProxyConfig?.file, options.narrator.warn, nodeSelector);
  const proxy = daemonSet && { ...choice, preview: await previewObject(session.api, daemonSet) };
  const controller = controllerImage ? await previewObject(session.api, adoptedController(controllerImage)) : undefined;
  const { instructions, notes } = await apply(
    planClusterAdoption(cluster, proxy, options.dryRun, controller),
    session,
    options,
  );
  const users =
    instructions.length === 0 ? await describeRemainingUsers(session.api, nodes, loadBalancerHosts(cluster)) : [];
  return { instructions, notes: [...notes, ...users] };
}

/** `context` is the session's, for its CA and credentials. `server` is --server. */
export async function revertCluster(
  session: Session,
  context: Context,
  server: Endpoint | undefined,
  options: PlanOptions,
): Promise<PlanOutcome> {
  const cluster = await observeState(session);
  const addresses = addressesToRestore(cluster, server);
  // kube-proxy and new nodes verify the certificate against the address itself.
  for (const target of endpointsIn(addresses))
    await testOldServer({ ...context, server: target, tlsServerName: undefined }, true);
  return apply(planClusterReversion(cluster, addresses), session, options);
}

async function observeState(session: Session): Promise<ClusterState> {
  const [cluster, installation, objects] = await Promise.all([
    observeCluster(session, []),
    observeInstallation(session.api),
    Promise.all([...crds(), ...allPermissions()].map((object) => previewObject(session.api, object))),
  ]).catch((error: unknown) => {
    if (!hasStatusCode(error, 403)) throw error;
    throw new Error(`${messageOf(error)}; give an administrator's kubeconfig with --kubeconfig`);
  });
  return { ...cluster, installation, objects, observedAt: Date.now() };
}

function apply(plan: ChangePlan<ClusterPorts>, { api }: Session, options: PlanOptions): Promise<PlanOutcome> {
  return carryOut(plan, { api, clock: foregroundClock, waiting: options.narrator.waiting }, options);
}
