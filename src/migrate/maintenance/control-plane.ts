// The control plane as one of its nodes sees it, with an administrator's credentials. All of a maintenance's calls are made here.
import { MAINTENANCE_ANNOTATION, type Maintenance, maintenancePatch } from "../../api/annotations/maintenance.js";
import { endpointsOf, FORGOTTEN_ANNOTATION, isForgotten } from "../../api/kubemoor.js";
import type { Reading } from "../../api/reading.js";
import { failingChecks } from "../../api/readyz.js";
import { formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { EtcdClient, type EtcdMember } from "../../inspect/cluster/etcd.js";
import type { Host } from "../../inspect/host.js";
import { type ObservedNode, type OwnApiserver, rememberedReplicas } from "../../inspect/node/node.js";
import type { Session } from "../../kube/session.js";
import { readLeaseHolder, releaseLease, takeLease } from "../../replicas/change/maintenance-lease.js";
import {
  isDrainedIn,
  listReplicaObjects,
  maintenanceOf,
  MissingCrdsError,
  type NamedReplica,
  namedReplica,
  patchReplica,
} from "../../replicas/change/target.js";
import { whyDisagreeing, whyNotServing } from "../../replicas/fitness.js";
import { DirectClient } from "../../replicas/observe/direct-client.js";
import { probeReplica } from "../../replicas/observe/probe.js";
import { readEndpoints, ReplicaLister } from "../../replicas/observe/replica-list.js";
import type { ControlPlaneApi, ObservedControlPlane, ReplicaUnderMaintenance } from "./state.js";

export class ControlPlaneClient implements ControlPlaneApi {
  private readonly own: NamedReplica;
  private readonly apiserver: DirectClient;
  private readonly etcd: EtcdClient;

  /** `name` is this node's. */
  constructor(
    private readonly session: Session,
    private readonly host: Host,
    { advertised, etcd }: OwnApiserver,
    name: string,
  ) {
    this.own = namedReplica({ name, address: formatEndpoint(advertised) });
    this.apiserver = new DirectClient(session, advertised);
    this.etcd = new EtcdClient(etcd);
  }

  async observe(node: ObservedNode): Promise<Omit<ObservedControlPlane, "fleet" | "commandPid">> {
    const { api } = this.session;
    const [listed, leaseHolder, etcd] = await Promise.all([
      listReplicaObjects(api).catch((error: unknown) =>
        error instanceof MissingCrdsError ? undefined : Promise.reject(error),
      ),
      readLeaseHolder(api),
      this.etcdMembers(),
    ]);
    const objects = listed?.filter(({ metadata }) => !isForgotten(metadata)) ?? [];
    const forgotten = listed?.filter(({ metadata }) => isForgotten(metadata)).map(({ spec }) => spec.address);
    // A replica that is dead has left the endpoints, and must count all the same.
    const expected = [...rememberedReplicas(node), ...endpointsOf(objects).map((endpoint) => ({ endpoint }))].filter(
      ({ endpoint }) => !forgotten?.includes(formatEndpoint(endpoint)),
    );
    const lister = new ReplicaLister(this.session);
    const { members } = await lister.list(expected).finally(() => lister.close());
    const stateOf = (replica: NamedReplica): ReplicaUnderMaintenance => {
      const maintenance = maintenanceOf(objects, replica);
      const name = replica === this.own ? replica.name : (maintenance?.node ?? replica.name);
      const { address } = replica;
      const isDrained = isDrainedIn(objects, replica);
      const member = members.find((each) => each.address === address);
      return { name, address, isDrained, maintenance, whyNotServing: whyNotServing(name, member) };
    };
    const others = members.filter(({ address }) => address !== this.own.address).map(namedReplica);
    return {
      node,
      own: stateOf(this.own),
      isForgotten: forgotten?.includes(this.own.address) ?? false,
      others: others.map(stateOf),
      hasCrds: listed !== undefined,
      leaseHolder,
      etcd,
    };
  }

  takeLease(): Promise<void> {
    return takeLease(this.session.api, this.own.name);
  }

  releaseLease(): Promise<void> {
    return releaseLease(this.session.api, this.own.name);
  }

  record(maintenance: Maintenance): Promise<void> {
    return patchReplica(this.session.api, this.own, maintenancePatch(maintenance));
  }

  async readMaintenance(): Promise<Maintenance | undefined> {
    return maintenanceOf(await listReplicaObjects(this.session.api), this.own);
  }

  putInService(staysDrained: boolean): Promise<void> {
    const annotations = { [MAINTENANCE_ANNOTATION]: null, [FORGOTTEN_ANNOTATION]: null };
    return patchReplica(this.session.api, this.own, { metadata: { annotations }, spec: { drained: staysDrained } });
  }

  async apiserverPort(): Promise<"open" | "stopping" | "closed"> {
    if ((await this.host.dial(this.apiserver.endpoint)) === "refused") return "closed";
    // One that is too busy to say is taken for one that has had no signal.
    const { body = "" } = await this.apiserver.request("/readyz").catch(() => ({ body: undefined }));
    return failingChecks(body).includes("shutdown") ? "stopping" : "open";
  }

  async whyNotServing(): Promise<string | undefined> {
    const { name, address } = this.own;
    return unlessUnreadable(async () => {
      const [findings, { value: listed }] = await Promise.all([
        probeReplica(this.apiserver),
        readEndpoints(this.session.api),
      ]);
      return whyNotServing(name, { ...findings, isListed: listed?.map(formatEndpoint).includes(address) ?? true });
    });
  }

  whyDisagreeing(): Promise<string | undefined> {
    return unlessUnreadable(() =>
      whyDisagreeing(this.session, { name: this.own.name, endpoint: this.apiserver.endpoint }),
    );
  }

  etcdMembers(): Promise<Reading<readonly EtcdMember[]>> {
    return this.etcd.members(this.session.pool.picker.usable.map(({ endpoint }) => endpoint.host));
  }

  moveLeader(from: EtcdMember, to: EtcdMember): Promise<void> {
    return this.etcd.moveLeader(from, to);
  }

  close(): void {
    this.apiserver.close();
  }
}

/** A failed call is one more thing to wait for. The wait shows it, and names it if it times out. */
function unlessUnreadable(look: () => Promise<string | undefined>): Promise<string | undefined> {
  return look().catch((error: unknown) => `the API cannot be read: ${messageOf(error)}`);
}
