// Gathers, once, what several checks need to know.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { hasStatusCode } from "../api/errors.js";
import type { NodeObject, ServiceObject } from "../api/objects.js";
import type { BalancerSettings } from "../balancer/settings.js";
import { BALANCER_STATUS, type BalancerStatus } from "../balancer/status.js";
import type { Endpoint } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import { statusIfRunning } from "../daemon/admin-client.js";
import type { ApiClient } from "../kube/api-client.js";
import type { Session } from "../kube/session.js";
import type { Access } from "../kube/settings.js";
import type { ProxySettings } from "../proxy/settings/settings.js";
import { PROXY_STATUS, type ProxyStatus } from "../proxy/status.js";
import type { KnownReplica, MemberList, MemberLister } from "../replicas/observe/members.js";
import { needsPermission, type Reading } from "../replicas/observe/reading.js";
import { listIfAllowed, SERVICES } from "../replicas/observe/shared-objects.js";

export interface CheckSettings {
  readonly access: Access;
  /** The user gave --kubeconfig or set KUBECONFIG, so the kubelet's kubeconfig is not used. */
  readonly isKubeconfigGiven: boolean;
  /** The user named these replicas by address, so each is expected to answer. */
  readonly givenReplicas: readonly KnownReplica[];
  readonly kubernetesDir: string;
  readonly cniConfDir: string;
  readonly balancer: BalancerSettings;
  readonly proxy: ProxySettings;
}

interface HostInputs {
  readonly nodeName: string;
  readonly kubernetesDir: string;
  readonly cniConfDir: string;
  readonly stateDir: string;
  /** Each daemon is configured to listen on these addresses. */
  readonly listeners: { readonly balancer: readonly Endpoint[]; readonly proxy: readonly Endpoint[] };
  /** A daemon's status is undefined if the daemon does not run. */
  readonly balancer: BalancerStatus | undefined;
  readonly proxy: ProxyStatus | undefined;
}

export interface ClusterInputs {
  readonly session: Session;
  readonly memberList: MemberList;
  readonly services: Reading<readonly ServiceObject[]>;
}

export interface CheckInputs extends HostInputs {
  readonly cluster: ClusterInputs | { readonly error: unknown };
}

export async function gatherHostInputs({
  kubernetesDir,
  cniConfDir,
  balancer,
  proxy,
}: CheckSettings): Promise<HostInputs> {
  const enabled = (...listeners: (Endpoint | undefined)[]): Endpoint[] =>
    listeners.filter((each) => each !== undefined);
  return {
    nodeName: proxy.nodeName,
    kubernetesDir,
    cniConfDir,
    stateDir: balancer.stateDir,
    listeners: {
      balancer: enabled(...balancer.listen, balancer.adminListen),
      proxy: enabled(proxy.proxyAdminListen, proxy.healthzBindAddress, proxy.metricsBindAddress),
    },
    balancer: await statusIfRunning(BALANCER_STATUS, balancer.adminListen),
    proxy: await statusIfRunning(PROXY_STATUS, proxy.proxyAdminListen),
  };
}

/** The kubelet's kubeconfig is the default, since every node has one, and the balancer will use it too. */
export function chooseAccess({ access: given, balancer, isKubeconfigGiven, kubernetesDir }: CheckSettings): Access {
  const access = { ...given, balancerAdminListen: balancer.adminListen };
  const kubeletConf = resolve(kubernetesDir, "kubelet.conf");
  return !isKubeconfigGiven && existsSync(kubeletConf) ? { ...access, kubeconfig: [kubeletConf] } : access;
}

export async function gatherClusterInputs(
  session: Session,
  lister: MemberLister,
  givenReplicas: readonly KnownReplica[],
): Promise<ClusterInputs> {
  const [memberList, services] = await Promise.all([
    lister.list(givenReplicas),
    listIfAllowed<ServiceObject>(session.api, SERVICES),
  ]);
  return { session, memberList, services };
}

export async function readOwnNode(api: ApiClient, name: string): Promise<Reading<NodeObject>> {
  try {
    return { value: await api.get<NodeObject>(`/api/v1/nodes/${name}`) };
  } catch (error) {
    // A kubelet may read only its own Node, so a wrong name can give a 403 too.
    if (hasStatusCode(error, 403))
      return { unknown: `${needsPermission(`get Node ${name}`)}; --node-name sets the name` };
    if (hasStatusCode(error, 404)) return { unknown: `Node ${name} does not exist; --node-name sets the name` };
    return { unknown: `Node ${name} cannot be read: ${messageOf(error)}` };
  }
}
