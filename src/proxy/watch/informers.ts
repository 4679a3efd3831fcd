import { isIP } from "node:net";
import { isDeepStrictEqual } from "node:util";
import { referenceTo, type ServiceCidrObject } from "../../api/objects.js";
import { isOut } from "../../apiservers/picker/order.js";
import { withQuery } from "../../api/request-path.js";
import { isLoopback } from "../../base/address.js";
import { canonicalSubnet } from "../../base/subnet.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import type { Informer } from "../../kube/informer.js";
import type { Session } from "../../kube/session.js";
import type { ApiAddress } from "../routing/apiserver-addresses.js";
import type { Plan } from "../routing/plan.js";
import { type ProxySettings, whatNodeLacks, withBindAddress } from "../settings/settings.js";
import { NODE, SERVICE, SLICE } from "./messages.js";
import { type OwnNode, readNode } from "./node.js";
import { type NodeWatch, watchAddresses, watchLabels } from "./other-nodes.js";
import { PROXY_NAME_LABEL, readService, type Service } from "./service.js";
import { readSlice, type Slice } from "./slice.js";

const SERVICES = withQuery("/api/v1/services", {
  labelSelector: `!${PROXY_NAME_LABEL}`,
  fieldSelector: "spec.clusterIP!=None",
});
const SLICES = withQuery("/apis/discovery.k8s.io/v1/endpointslices", {
  labelSelector: "!service.kubernetes.io/headless",
});

export interface ChangeHandlers {
  serviceChanged(before: Service | undefined, after: Service | undefined): void;
  sliceChanged(before: Slice | undefined, after: Slice | undefined): void;
  /** `changed` is called for anything that may need a sync. When a Service or a slice has changed, it is given the Service's key. */
  changed(service?: string): void;
}

/** Keeps a Plan up to date from the API, with no more permissions than kube-proxy has. */
export class ProxyInformers {
  /** The last version seen of the Node is kept, so that a Node that is deleted under a running proxy keeps its traffic. */
  node: OwnNode;
  private readonly otherNodes: readonly Pick<NodeWatch, "adjust" | "isLoading" | "isWatching">[];
  private readonly required: readonly { readonly hasSynced: boolean; readonly isStale: boolean }[];
  private readonly nodes: Informer<OwnNode>;
  private readonly serviceCidrs: Informer<ServiceCidrObject>;

  constructor(
    private readonly session: Session,
    private readonly plan: Plan,
    private readonly settings: ProxySettings,
    private readonly problems: Problems,
    private readonly handlers: ChangeHandlers,
  ) {
    this.node = unknownNode(settings);
    const context = { session, plan, problems, changed: (): void => handlers.changed() };
    const otherNodes = (this.otherNodes = [watchLabels(context), watchAddresses(context)]);
    const common = { problems, affectsTraffic: true, onSettled: () => handlers.changed() };
    const services = session.informer(SERVICES, {
      ...common,
      what: "Services",
      protobuf: SERVICE,
      keep: readService,
      onChange(before, after) {
        plan.changeService(before, after);
        for (const each of otherNodes) each.adjust();
        handlers.serviceChanged(before, after);
        handlers.changed((after ?? before)?.key);
      },
    });
    const slices = session.informer(SLICES, {
      ...common,
      what: "EndpointSlices",
      protobuf: SLICE,
      keep: readSlice,
      onChange(before, after) {
        plan.changeSlice(before, after);
        handlers.sliceChanged(before, after);
        handlers.changed((after ?? before)?.service);
      },
    });
    this.nodes = session.informer(withQuery("/api/v1/nodes", { fieldSelector: `metadata.name=${settings.nodeName}` }), {
      ...common,
      what: "this Node",
      protobuf: NODE,
      keep: readNode,
      onChange: () => this.updateNode(),
      onSettled: () => this.updateNode(),
    });
    this.serviceCidrs = session.informer<ServiceCidrObject>("/apis/networking.k8s.io/v1/servicecidrs", {
      ...common,
      what: "ServiceCIDRs",
      // The ServiceCIDR API is served only since Kubernetes 1.33.
      optional: [403, 404],
      keep: ({ metadata, spec }: ServiceCidrObject) => ({ metadata: referenceTo(metadata), spec }),
      onChange: () => handlers.changed(),
    });
    this.required = [services, slices, this.nodes];
    session.pool.picker.on("order", () => handlers.changed());
  }

  /** Until this is true the kernel is not touched, since whatever has not been listed would look deleted. */
  get haveSynced(): boolean {
    if (!this.required.every(({ hasSynced }) => hasSynced) || !this.serviceCidrs.isSettled) return false;
    return !this.otherNodes.some(({ isLoading }) => isLoading);
  }

  get areStale(): boolean {
    return this.required.some(({ isStale }) => isStale);
  }

  get watchesNodes(): boolean {
    return this.otherNodes.some(({ isWatching }) => isWatching);
  }

  get serviceSubnets(): string[] {
    return this.serviceCidrs
      .list()
      .flatMap(({ spec }) => spec?.cidrs?.flatMap((cidr) => canonicalSubnet(cidr) ?? []) ?? []);
  }

  get apiservers(): ApiAddress[] {
    const { picker, roster } = this.session.pool;
    const wasAdvertised = (address: string): boolean =>
      roster.memberAt(address)?.sources.some((source) => source === "endpoints" || source === "memory") ?? false;
    const isAnotherServing = picker.order.some(({ state, drained }) => !drained && !isOut(state));
    const all = picker.order.map(({ endpoint, address, drained }) => ({
      ...endpoint,
      isShared: !wasAdvertised(address),
      isDrained: drained && isAnotherServing,
    }));
    return all.filter(({ host }) => isIP(host) && !isLoopback(host) && !host.includes("%"));
  }

  private updateNode(): void {
    const found = this.nodes.get(this.settings.nodeName);
    const before = this.node;
    this.node = found ? withBindAddress(this.settings, found) : before;
    if (this.nodes.hasSynced)
      this.problems.set("Node", whatNodeLacks(this.settings, this.node, found !== undefined), AFFECTS_TRAFFIC);
    // Most updates are the kubelet's status reports, which do not affect routing.
    if (
      !isDeepStrictEqual(
        [before.isMissing, before.labels, before.ips],
        [this.node.isMissing, this.node.labels, this.node.ips],
      )
    )
      this.plan.setNode(this.node);
    for (const each of this.otherNodes) each.adjust();
    this.handlers.changed();
  }
}

export function unknownNode(settings: ProxySettings): OwnNode {
  return withBindAddress(settings, { ...readNode({ metadata: { name: settings.nodeName } }), isMissing: true });
}
