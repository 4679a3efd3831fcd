// Looks at a node and, through its kubelet's eyes, at its cluster. The session stays open for whatever is then done.
import { join } from "node:path";
import { type Reading, readingOf } from "../api/reading.js";
import { MissingFileError } from "../base/files.js";
import type { ApiClient } from "../kube/api-client.js";
import type { Session } from "../kube/session.js";
import type { Access } from "../kube/settings.js";
import type { Context } from "../kubeconfig/load.js";
import type { ExpectedReplica } from "../replicas/observe/replica-list.js";
import { anonymousContext } from "./cluster/before-join.js";
import { observeCluster, type ObservedCluster } from "./cluster/cluster.js";
import { observeController, type ObservedController } from "./cluster/controller.js";
import { observeOwnObjects, type OwnObjects } from "./cluster/own-objects.js";
import { readVirtualAddress, type VirtualAddressRecord } from "./cluster/virtual-address.js";
import type { Host } from "./host.js";
import { observeKernel, type ObservedKernel } from "./node/kernel.js";
import { isControlPlane, type NodeSettings, observeNode, type ObservedNode, rememberedReplicas } from "./node/node.js";

export interface InspectionSettings extends NodeSettings {
  readonly access: Access;
  /** The user gave --kubeconfig or set KUBECONFIG, so the kubelet's kubeconfig is not used. */
  readonly isKubeconfigGiven: boolean;
  /** The user named these replicas by address, so each is expected to answer. */
  readonly givenReplicas: readonly ExpectedReplica[];
  openSession(access: Access, context?: Context): Promise<Session>;
}

export interface NodeCluster extends ObservedCluster, OwnObjects {
  readonly controller: Reading<ObservedController>;
  /** Only a control-plane node reads it. */
  readonly virtualAddress: Reading<VirtualAddressRecord | undefined>;
}

export interface Inspection {
  readonly node: ObservedNode;
  readonly kernel: ObservedKernel;
  /** The cluster is undefined if the API cannot be read, and `clusterError` then says why. */
  readonly cluster: NodeCluster | undefined;
  readonly clusterError: unknown;
}

export class Inspector {
  private session: Session | undefined;
  private access: Access;

  constructor(
    readonly host: Host,
    readonly settings: InspectionSettings,
  ) {
    this.access = settings.access;
  }

  async inspect(): Promise<Inspection> {
    const node = await observeNode(this.host, this.settings);
    this.access = this.accessFrom(node);
    // The facts of this machine are still worth having when the cluster cannot be read.
    const { cluster, clusterError } = await this.readCluster(node).then(
      (cluster) => ({ cluster, clusterError: undefined }),
      (clusterError: unknown) => ({ cluster: undefined, clusterError }),
    );
    return { node, kernel: await observeKernel(cluster), cluster, clusterError };
  }

  async openSession(): Promise<Session> {
    const { access, settings } = this;
    this.session ??= await settings.openSession(access).catch(async (error: unknown) => {
      if (!(error instanceof MissingFileError) || settings.isKubeconfigGiven || access.server.length === 0) throw error;
      return settings.openSession(access, await anonymousContext(access.server));
    });
    return this.session;
  }

  /** Calls the API with kubeadm's admin.conf, at the replicas that the kubelet's session has found. */
  async asAdministrator<T>(work: (api: ApiClient) => Promise<T>): Promise<T> {
    const session = await this.openSession();
    if (this.settings.isKubeconfigGiven) return work(session.api);
    const server = session.pool.picker.usable.map(({ endpoint }) => endpoint);
    const kubeconfig = [join(this.settings.kubernetesDir, "admin.conf")];
    const admin = await this.settings.openSession({ ...this.access, kubeconfig, server });
    return work(admin.api).finally(() => admin.close());
  }

  async close(): Promise<void> {
    await this.session?.close();
  }

  /** The kubelet's kubeconfig is the default, since every node has one, and the balancer will use it too. */
  private accessFrom(node: ObservedNode): Access {
    const { access, balancer, isKubeconfigGiven } = this.settings;
    // A node that joined through its balancer knows the apiservers only from that, or else from its settings.
    const needsSettings = access.server.length === 0 && !(node.hasJoined && node.balancer.status);
    return {
      ...access,
      kubeconfig: !isKubeconfigGiven && node.hasJoined ? [node.kubeletConf] : access.kubeconfig,
      server: needsSettings ? balancer.server : access.server,
      balancerAdminListen: balancer.adminListen,
    };
  }

  private async readCluster(node: ObservedNode): Promise<NodeCluster> {
    const session = await this.openSession();
    const remembered = node.hasJoined ? rememberedReplicas(node) : [];
    const cluster = await session.diagnosing(observeCluster(session, this.settings.givenReplicas, remembered));
    const [own, controller, virtualAddress] = await Promise.all([
      observeOwnObjects(session.api, this.settings.proxy.nodeName),
      observeController(session.api),
      isControlPlane(node) ? readingOf(this.asAdministrator(readVirtualAddress)) : { value: undefined },
    ]);
    return { ...cluster, ...own, controller, virtualAddress };
  }
}
