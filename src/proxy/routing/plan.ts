import { isDeepStrictEqual } from "node:util";
import type { Endpoint } from "../../base/address.js";
import type { Family } from "../../base/subnet.js";
import type { OwnNode } from "../watch/node.js";
import type { Service } from "../watch/service.js";
import type { Slice } from "../watch/slice.js";
import { describeFallback } from "../watch/topology.js";
import { AllocationIndex, type IsNodeAddress } from "./allocations.js";
import {
  type ApiAddress,
  type ApiserverAddresses,
  classifyAddresses,
  idsOf,
  routeToApiservers,
  withoutDrainedReplicas,
} from "./apiserver-addresses.js";
import { keysNeedingLabels, type RoutingContext } from "./backends.js";
import { type Frontend, frontendId, frontendsOf } from "./frontends.js";
import { AddressOwnership, type FrontendChange } from "./ownership.js";

export const API_SERVICE = "default/kubernetes";

interface PlannedService {
  service: Service | undefined;
  slices: readonly Slice[];
  frontends: readonly Frontend[];
  /** The refusals say why some externalIPs have no frontend. */
  refusals: readonly string[];
}

/** Holds one node's routing for every Service. It does no I/O, and a change costs only the Services that it touches. */
export class Plan {
  readonly ownership = new AddressOwnership();
  /** `skipped` lists why parts of a Service are skipped, by the Service's key. */
  readonly skipped = new Map<string, readonly string[]>();
  private readonly entries = new Map<string, PlannedService>();
  private readonly dirty = new Set<string>();
  /** `labelKeys` holds the topology keys that each Service matches against other Nodes' labels, if it has any. */
  private readonly labelKeys = new Map<string, readonly string[]>();
  private labels: RoutingContext["labelsOf"] | "loading" = "loading";
  private readonly allocations = new AllocationIndex();
  /** A Service is in this set if it has an externalIP on a port that another has as its NodePort. */
  private readonly onNodePorts = new Set<string>();
  private isNodeAddress: IsNodeAddress | "loading" = "loading";
  private apiservers: ApiserverAddresses = { replicas: [], shared: [], drained: [] };

  constructor(
    private node: OwnNode,
    private readonly families: readonly Family[],
    private readonly servesExternalIps: boolean = true,
  ) {}

  changeService(before: Service | undefined, after: Service | undefined): void {
    const key = (after ?? before)?.key;
    if (!key) return;
    const entry = this.touch(key);
    const contenders = this.allocations.replace(entry.service, after);
    entry.service = after;
    this.noteLabelKeys(key);
    for (const each of [key, ...contenders]) {
      const { service } = this.touch(each);
      if (service && this.servesExternalIps && this.allocations.dependsOnNodeAddresses(service))
        this.onNodePorts.add(each);
      else this.onNodePorts.delete(each);
    }
  }

  changeSlice(before: Slice | undefined, after: Slice | undefined): void {
    if (before) this.editSlices(before.service, (slices) => slices.filter((slice) => slice !== before));
    if (after) this.editSlices(after.service, (slices) => [...slices, after]);
  }

  setNode(node: OwnNode): void {
    this.node = node;
    for (const key of this.entries.keys()) {
      this.dirty.add(key);
      this.noteLabelKeys(key);
    }
  }

  get needsLabels(): boolean {
    return this.labelKeys.size > 0;
  }

  /** While the labels are loading, a Service that needs them keeps the rules that it has. */
  setLabels(labels: RoutingContext["labelsOf"] | "loading"): void {
    this.labels = labels;
    for (const key of this.labelKeys.keys()) this.dirty.add(key);
  }

  get needsNodeAddresses(): boolean {
    return this.onNodePorts.size > 0;
  }

  /** Call it again when a Node's addresses change. While they are loading, a Service that needs them keeps its rules. */
  setNodeAddresses(isNodeAddress: IsNodeAddress | "loading"): void {
    this.isNodeAddress = isNodeAddress;
    for (const key of this.onNodePorts) this.dirty.add(key);
  }

  /** Returns whether any Service has both an endpoint on that node and a topology key whose label `differs`. */
  changeLabels(node: string, differs: (labelKey: string) => boolean): boolean {
    const hasEndpointThere = (key: string): boolean | undefined =>
      this.entries.get(key)?.slices.some(({ endpoints }) => endpoints.some((endpoint) => endpoint.node === node));
    const affected = [...this.labelKeys].filter(([key, labelKeys]) => labelKeys.some(differs) && hasEndpointThere(key));
    for (const [key] of affected) this.dirty.add(key);
    return affected.length > 0;
  }

  /** Keeps Services from capturing the `known` addresses of the API, or the `kubernetes` Service's endpoints. */
  reserveApiserverAddresses(known: readonly ApiAddress[]): void {
    const { service, slices = [] } = this.entries.get(API_SERVICE) ?? {};
    const [before, after] = [this.apiservers, classifyAddresses(known, service, slices)];
    if (isDeepStrictEqual(before, after)) return;
    this.apiservers = after;
    if (!isDeepStrictEqual(before.drained, after.drained)) this.dirty.add(API_SERVICE);
    this.ownership.reserve(idsOf([...after.replicas, ...after.shared]));
    for (const id of idsOf([...before.shared, ...after.shared]))
      for (const claimant of this.ownership.claimantsOf(id)) this.dirty.add(claimant.service.key);
  }

  /** No rule may translate these addresses. */
  get reservedAddresses(): Endpoint[] {
    const { replicas, shared } = this.apiservers;
    return [...replicas, ...shared].filter((endpoint) => !this.ownership.ownerOf(frontendId("tcp", endpoint)));
  }

  /** Returns the frontends that ask for an address by which this node reaches the API, and are not served. kube-proxy would serve them. */
  get unservedApiFrontends(): Frontend[] {
    const unserved = [...idsOf(this.apiservers.shared)].filter((id) => !this.ownership.ownerOf(id));
    return unserved.flatMap((id) => this.ownership.claimantsOf(id));
  }

  /** Returns the frontends that a Service asks for, whether or not it owns them. */
  frontendsOf(key: string): readonly Frontend[] {
    return this.entries.get(key)?.frontends ?? [];
  }

  *services(): Generator<Service> {
    for (const { service } of this.entries.values()) if (service?.clusterIps.length) yield service;
  }

  /** Routes whatever has changed since the last call. `affected` names the Services whose `skipped` may differ. */
  recompute(): { changes: FrontendChange[]; affected: Set<string> } {
    const isWaiting = (key: string): boolean =>
      (this.labels === "loading" && this.labelKeys.has(key)) ||
      (this.isNodeAddress === "loading" && this.onNodePorts.has(key));
    const due = [...this.dirty].filter((key) => !isWaiting(key));
    for (const key of due) this.decide(key);
    const { changes, involved } = this.ownership.recompute();
    const affected = new Set([...due, ...involved]);
    for (const key of due) this.dirty.delete(key);
    for (const key of affected) this.updateSkipped(key);
    return { changes, affected };
  }

  private decide(key: string): void {
    const entry = this.touch(key);
    const context = { node: this.node, labelsOf: this.labels === "loading" ? () => undefined : this.labels };
    const slices = key === API_SERVICE ? withoutDrainedReplicas(entry.slices, this.apiservers) : entry.slices;
    const all = entry.service ? frontendsOf(entry.service, slices, context) : [];
    const refusals: string[] = [];
    const isServed = (frontend: Frontend): boolean => {
      if (!this.families.includes(frontend.family)) return false;
      if (frontend.kind !== "ExternalIP") return true;
      if (!this.servesExternalIps) return false;
      const refusal = this.allocations.refusalOf(
        frontend,
        (ip) => this.isNodeAddress === "loading" || this.isNodeAddress(ip),
      );
      if (refusal) refusals.push(refusal);
      return !refusal;
    };
    const frontends = all
      .filter(isServed)
      .map((frontend) => routeToApiservers(frontend, entry.slices, this.apiservers, context));
    entry.refusals = refusals;
    this.ownership.replace(entry.frontends, frontends);
    entry.frontends = frontends;
    if (!entry.service && entry.slices.length === 0) this.entries.delete(key);
  }

  private updateSkipped(key: string): void {
    const { service, slices = [], frontends = [], refusals = [] } = this.entries.get(key) ?? {};
    const conflicts = frontends.flatMap((frontend) => this.ownership.conflictOf(frontend) ?? []);
    const topology = service?.topologyError
      ? [`${service.topologyError}, so it is routed ${describeFallback(service.topology)}`]
      : [];
    const isGated = !this.servesExternalIps && service?.externalIps.length;
    const gated = isGated
      ? ["its externalIPs are not served, since --external-ips or AllowServiceExternalIPs is false"]
      : [];
    const reasons = service
      ? [
          ...topology,
          ...gated,
          ...service.skipReasons,
          ...slices.flatMap(({ skipReasons }) => skipReasons),
          ...refusals,
          ...conflicts,
        ]
      : [];
    if (reasons.length > 0) this.skipped.set(key, reasons);
    else this.skipped.delete(key);
  }

  private noteLabelKeys(key: string): void {
    const labelKeys = keysNeedingLabels(this.entries.get(key)?.service?.topology, this.node);
    if (labelKeys.length > 0) this.labelKeys.set(key, labelKeys);
    else this.labelKeys.delete(key);
  }

  private editSlices(key: string, change: (slices: readonly Slice[]) => Slice[]): void {
    const entry = this.touch(key);
    entry.slices = change(entry.slices);
  }

  private touch(key: string): PlannedService {
    const entry = this.entries.get(key) ?? { service: undefined, slices: [], frontends: [], refusals: [] };
    this.entries.set(key, entry);
    this.dirty.add(key);
    return entry;
  }
}
