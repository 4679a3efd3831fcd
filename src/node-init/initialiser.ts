import { hasStatusCode } from "../api/errors.js";
import { INVENTORIES, type NodeInventory } from "../api/kubemoor.js";
import { ADDRESSES_ANNOTATION } from "../api/annotations/node-addresses.js";
import { type Condition, type NodeObject, type ObjectMeta, referenceTo } from "../api/objects.js";
import { messageOf } from "../base/errors.js";
import { listSome } from "../base/text.js";
import { SECOND } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import type { Problems } from "../daemon/problems.js";
import { type Informer, REFUSAL_BACKOFF } from "../kube/informer.js";
import type { Session } from "../kube/session.js";
import { WorkQueue } from "../kube/work-queue.js";
import { AddressHolders } from "./address-holders.js";
import {
  addressUseOf,
  CONDITION,
  decide,
  INITIALISED_ANNOTATION,
  type NodeDecision,
  PROVIDED_IP_ANNOTATION,
  UNINITIALIZED,
} from "./decide.js";
import { NodeEvents } from "./node-events.js";

/** Eight workers keep an apiserver busy when a thousand nodes join at once, without crowding out the kubelets. */
const WORKERS = 8;
/**
 * The retry is quick, since a node that joins just after the NodeInventory CRD is installed must not miss its
 * inventory.
 */
const INVENTORY_RETRY_MS = SECOND / 2;
const MAX_PODS_NAMED = 10;

export interface InitialiserOptions {
  readonly allowedSubnets: readonly string[];
  readonly log: Log;
  readonly problems: Problems;
}

interface HostNetworkPod {
  metadata: ObjectMeta;
  spec?: { hostNetwork?: boolean };
  status?: { phase?: string; podIPs?: { ip: string }[] };
}

/** Applies `decide` to every Node. Each patch carries the resourceVersion it was decided on, so a stale one is refused. */
export class NodeInitialiser {
  private readonly nodes: Informer<NodeObject>;
  private readonly inventories: Informer<NodeInventory>;
  private readonly holders = new AddressHolders();
  /** The map holds the resourceVersion of our last write to each Node, until the informer has caught up with it. */
  private readonly writtenVersions = new Map<string, number>();
  private readonly queue: WorkQueue;
  private readonly events: NodeEvents;

  constructor(
    private readonly session: Session,
    private readonly options: InitialiserOptions,
  ) {
    const { problems } = options;
    this.queue = new WorkQueue((name) => this.reconcile(name).then(() => problems.set(`Node ${name}`, undefined)), {
      workers: WORKERS,
      onError: (error, name) => problems.set(`Node ${name}`, `cannot update Node ${name}: ${messageOf(error)}`),
    });
    this.events = new NodeEvents(session.api, options.log);
    const common = {
      problems,
      onChange: (before?: { metadata: ObjectMeta }, after?: { metadata: ObjectMeta }) =>
        this.changed((after ?? before)?.metadata.name ?? ""),
      onSettled: () => this.startIfReady(),
    };
    this.nodes = session.informer<NodeObject>("/api/v1/nodes", { ...common, what: "Nodes", keep: trimNode });
    this.inventories = session.informer<NodeInventory>(INVENTORIES, {
      ...common,
      what: "NodeInventories",
      optional: [404],
      refusalBackoff: { ...REFUSAL_BACKOFF, maxMs: INVENTORY_RETRY_MS },
    });
    this.queue.pause();
  }

  /** Counts the Nodes by the reason in their AddressesAssigned condition. */
  countByReason(): Map<string, number> {
    const counts = new Map<string, number>();
    for (const { reason = "" } of this.nodes.list().flatMap((node) => conditionOf(node) ?? []))
      counts.set(reason, (counts.get(reason) ?? 0) + 1);
    return counts;
  }

  /** No write starts after this call. It resolves once the Events of the earlier ones are recorded, or counted in the log. */
  close(): Promise<void> {
    this.nodes.close();
    this.inventories.close();
    return this.events.close(this.queue.close());
  }

  /**
   * A 403 for NodeInventories does not mean that there are none, and acting without them could assign a wrong address
   * for good.
   */
  private startIfReady(): void {
    if (this.nodes.hasSynced && (this.inventories.hasSynced || hasStatusCode(this.inventories.failure, 404)))
      this.queue.resume();
    else this.queue.pause();
  }

  private changed(name: string): void {
    const node = this.nodes.get(name);
    if (!node) this.writtenVersions.delete(name);
    const affected = this.holders.set(name, node && addressUseOf(node, this.inventories.get(name)));
    for (const each of [name, ...affected]) this.queue.add(each);
  }

  private async reconcile(name: string): Promise<void> {
    const node = this.nodes.get(name);
    if (!node || Number(node.metadata.resourceVersion) < (this.writtenVersions.get(name) ?? 0)) return;
    this.writtenVersions.delete(name);
    const { allowedSubnets } = this.options;
    const decision = decide(node, this.inventories.get(name), {
      allowedSubnets,
      rivalryFor: (ip) => this.holders.rivalryFor(ip, name),
    });
    if (!decision) return;
    try {
      await this.apply(node, decision);
    } catch (error) {
      // The Node has changed or gone, and the watch is about to say so.
      if (!hasStatusCode(error, 409, 404)) throw error;
    }
  }

  /**
   * It patches status.addresses first, and then removes the taint and sets the providerID and labels. A crash between
   * the two patches only delays the second.
   */
  private async apply(node: NodeObject, decision: NodeDecision): Promise<void> {
    const { name = "" } = node.metadata;
    const { reason, addresses, labels, providerId: providerID, removesTaint, addsAnnotation, outdated = [] } = decision;
    const stalePods = await this.describePodsHolding(name, outdated);
    const isAssigned = reason === "Assigned";
    const wanted = {
      status: isAssigned ? "True" : "False",
      reason,
      message: isAssigned || !stalePods ? decision.message : `${stalePods} ${decision.message}`,
    };
    const was = conditionOf(node);
    const hasChanged = was?.reason !== reason || was.message !== wanted.message;

    let { resourceVersion } = node.metadata;
    const patch = async (
      path: string,
      type: "merge" | "strategic",
      content: Partial<NodeObject> | object,
      metadata = {},
    ): Promise<void> => {
      const body = { ...content, metadata: { ...metadata, resourceVersion } };
      const written = await this.session.api.patch<NodeObject>(`/api/v1/nodes/${name}${path}`, body, { type });
      ({ resourceVersion } = written.metadata);
      this.writtenVersions.set(name, Number(resourceVersion));
    };
    if (addresses || hasChanged) {
      const lastTransitionTime = was?.status === wanted.status ? was.lastTransitionTime : new Date().toISOString();
      const conditions = [{ type: CONDITION, ...wanted, lastTransitionTime }];
      // A strategic merge patch merges status.addresses by type, which loses some, unless it is told to replace the list.
      await patch("/status", "strategic", {
        status: { conditions, addresses: addresses && [...addresses, { $patch: "replace" }] },
      });
    }
    if (hasChanged)
      this.events.add(node.metadata, {
        type: isAssigned ? "Normal" : "Warning",
        reason,
        note: wanted.message,
        occasion: resourceVersion,
      });
    if (isAssigned && stalePods)
      this.events.add(node.metadata, {
        type: "Warning",
        reason: "StaleHostNetworkPods",
        note: `${stalePods} Delete them, so that they start again with the node's new address. ${decision.message}.`,
      });
    if (!labels && !providerID && !removesTaint && !addsAnnotation) return;
    const taints = removesTaint ? node.spec?.taints?.filter(({ key }) => key !== UNINITIALIZED) : undefined;
    await patch(
      "",
      "merge",
      { spec: { providerID, taints } },
      { labels, annotations: addsAnnotation ? { [INITIALISED_ANNOTATION]: "true" } : undefined },
    );
  }

  private async describePodsHolding(node: string, ips: readonly string[]): Promise<string | undefined> {
    if (ips.length === 0) return undefined;
    const { items } = await this.session.api.list<HostNetworkPod>("/api/v1/pods", {
      fieldSelector: `spec.nodeName=${node}`,
    });
    const names = items
      .filter(({ spec, status }) => spec?.hostNetwork && status?.podIPs?.some(({ ip }) => ips.includes(ip)))
      .filter(({ status }) => status?.phase !== "Succeeded" && status?.phase !== "Failed")
      .map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);

    return names.length > 0
      ? `These hostNetwork pods hold ${ips.join(",")}: ${listSome(names, MAX_PODS_NAMED)}.`
      : undefined;
  }
}

function conditionOf({ status }: NodeObject): Condition | undefined {
  return status?.conditions?.find(({ type }) => type === CONDITION);
}

/** Most of a whole Node is status.images, so only the fields that `decide` reads are kept in memory. */
function trimNode(node: NodeObject): NodeObject {
  const { metadata, spec, status } = node;
  const annotations = Object.entries(metadata.annotations ?? {}).filter(([key]) =>
    [ADDRESSES_ANNOTATION, PROVIDED_IP_ANNOTATION, INITIALISED_ANNOTATION].includes(key),
  );
  return {
    metadata: {
      ...referenceTo(metadata),
      labels: metadata.labels,
      deletionTimestamp: metadata.deletionTimestamp,
      annotations: Object.fromEntries(annotations),
    },
    spec,
    status: {
      addresses: status?.addresses,
      conditions: status?.conditions?.filter(({ type }) => type === CONDITION || type === "Ready"),
    },
  };
}
