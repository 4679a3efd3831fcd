// A watch of all Nodes from every node is costly, so each watch in this file runs only while some Service needs it.
import type { KubernetesObject } from "../../api/calls.js";
import { labelOf, type Labels, type NodeObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import { SECOND, systemClock, Timer } from "../../base/time/clock.js";
import { formatDuration } from "../../base/time/duration.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import type { Informer, InformerOptions } from "../../kube/informer.js";
import type { Session } from "../../kube/session.js";
import type { Plan } from "../routing/plan.js";
import { NODE, NODE_METADATA } from "./messages.js";
import { ipsOf } from "./node.js";

/** The Services that need the Nodes keep their rules for this long, several times what a list of 5,000 takes. */
const LIST_TIMEOUT_MS = 15 * SECOND;

export interface NodeWatchContext {
  readonly session: Session;
  readonly plan: Plan;
  readonly problems: Problems;
  /** The plan has something to write. */
  changed(): void;
}

interface NodeUse<T extends KubernetesObject> extends Pick<
  InformerOptions<T>,
  "what" | "metadataOnly" | "protobuf" | "keep"
> {
  /** `untilListed` completes "Nodes were not listed within 15s, so". */
  readonly untilListed: string;
  isNeeded(): boolean;
  /** Gives the plan the Nodes, or undefined if they cannot be had. */
  provide(nodes: Informer<T> | "loading" | undefined): void;
  /** Returns whether the change matters. */
  onChange(before: T | undefined, after: T | undefined, nodes: Informer<T>): boolean;
}

export class NodeWatch<T extends KubernetesObject = KubernetesObject> {
  private informer: Informer<T> | undefined;
  private isOverdue = false;
  private readonly listTimeout = new Timer(systemClock);

  constructor(
    private readonly context: NodeWatchContext,
    private readonly use: NodeUse<T>,
  ) {}

  get isWatching(): boolean {
    return this.informer !== undefined;
  }

  get isLoading(): boolean {
    return this.informer?.isSettled === false && !this.isOverdue;
  }

  /** Starts or stops the watch, as the plan needs. */
  adjust(): void {
    if (this.use.isNeeded() === this.isWatching) return;
    this.informer?.close();
    this.stopWaiting();
    this.isOverdue = false;
    this.informer = this.use.isNeeded() ? this.open() : undefined;
    this.use.provide("loading");
  }

  private stopWaiting(): void {
    this.listTimeout.clear();
    this.context.problems.set(`first list of ${this.use.what}`, undefined);
  }

  private open(): Informer<T> {
    const { use } = this;
    const { session, problems, changed } = this.context;
    this.listTimeout.set(LIST_TIMEOUT_MS, () => {
      this.isOverdue = true;
      const message = `Nodes were not listed within ${formatDuration(LIST_TIMEOUT_MS)}, so ${use.untilListed} until they are`;
      problems.set(`first list of ${use.what}`, message, AFFECTS_TRAFFIC);
      use.provide(undefined);
      changed();
    });
    const informer: Informer<T> = session.informer("/api/v1/nodes", {
      ...use,
      problems,
      affectsTraffic: true,
      onSettled: () => {
        this.stopWaiting();
        use.provide(informer.hasSynced ? informer : undefined);
        changed();
      },
      onChange(before, after) {
        if (informer.hasSynced && use.onChange(before, after, informer)) changed();
      },
    });
    return informer;
  }
}

interface LabelledNode {
  readonly metadata: ObjectReference;
  readonly labels: Labels;
}

export function watchLabels(context: NodeWatchContext): NodeWatch<LabelledNode> {
  const { plan } = context;
  return new NodeWatch<LabelledNode>(context, {
    what: "Nodes' labels for topology keys",
    untilListed: "topology keys match no other Node's labels",
    metadataOnly: true,
    protobuf: NODE_METADATA,
    keep: ({ metadata }: NodeObject) => ({ metadata: referenceTo(metadata), labels: metadata.labels ?? {} }),
    isNeeded: () => plan.needsLabels,
    provide: (nodes) => plan.setLabels(nodes === "loading" ? nodes : (name) => nodes?.get(name)?.labels),
    onChange(before, after) {
      const differs = (key: string): boolean =>
        !before || !after || labelOf(before.labels, key) !== labelOf(after.labels, key);
      return plan.changeLabels((after ?? before)?.metadata.name ?? "", differs);
    },
  });
}

interface AddressedNode {
  readonly metadata: ObjectReference;
  readonly ips: readonly string[];
}

export function watchAddresses(context: NodeWatchContext): NodeWatch<AddressedNode> {
  const { plan } = context;
  const provide: NodeUse<AddressedNode>["provide"] = (nodes) => {
    if (nodes === "loading") return plan.setNodeAddresses(nodes);
    const ips = nodes && new Set(nodes.list().flatMap((node) => node.ips));
    plan.setNodeAddresses((ip) => ips?.has(ip) ?? true);
  };
  return new NodeWatch<AddressedNode>(context, {
    what: "Nodes' addresses",
    untilListed: "no externalIP is served on a port that is another Service's NodePort",
    protobuf: NODE,
    keep: (node: NodeObject) => ({ metadata: referenceTo(node.metadata), ips: ipsOf(node) }),
    isNeeded: () => plan.needsNodeAddresses,
    provide,
    onChange(before, after, nodes) {
      if (before?.ips.join() === after?.ips.join()) return false;
      provide(nodes);
      return true;
    },
  });
}
