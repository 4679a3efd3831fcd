import { labelOf, type Labels, type NodeObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import { SECOND, systemClock, Timer } from "../../base/time/clock.js";
import { formatDuration } from "../../base/time/duration.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import type { Informer } from "../../kube/informer.js";
import type { Session } from "../../kube/session.js";
import type { Plan } from "../routing/plan.js";

const PROBLEM_TOPIC = "Nodes' labels for topology keys";
const OVERDUE_TOPIC = "first list of Nodes";
/**
 * Rules wait this long for the list of Nodes, several times what 5,000 take. Then the topology keys are ignored, so
 * that traffic flows.
 */
const LIST_TIMEOUT_MS = 15 * SECOND;

interface LabelledNode {
  readonly metadata: ObjectReference;
  readonly labels: Labels;
}

/** Gives a Plan the other Nodes' labels. It is costly for every node to watch all Nodes, so it watches only on demand. */
export class NodeLabels {
  private informer: Informer<LabelledNode> | undefined;
  private isOverdue = false;
  private readonly listTimeout = new Timer(systemClock);

  constructor(
    private readonly session: Session,
    private readonly plan: Plan,
    private readonly problems: Problems,
    private readonly onChange: () => void,
  ) {}

  get isWatching(): boolean {
    return this.informer !== undefined;
  }

  get isLoading(): boolean {
    return this.informer?.isSettled === false && !this.isOverdue;
  }

  /** Starts or stops the watch, as the plan needs. */
  adjust(): void {
    if (this.plan.needsLabels === this.isWatching) return;
    this.informer?.close();
    this.stopWaiting();
    this.isOverdue = false;
    this.informer = this.plan.needsLabels ? this.open() : undefined;
    this.plan.setLabels("loading");
  }

  private stopWaiting(): void {
    this.listTimeout.clear();
    this.problems.set(OVERDUE_TOPIC, undefined);
  }

  private open(): Informer<LabelledNode> {
    this.listTimeout.set(LIST_TIMEOUT_MS, () => {
      this.isOverdue = true;
      this.problems.set(
        OVERDUE_TOPIC,
        `Nodes were not listed within ${formatDuration(LIST_TIMEOUT_MS)}, so topology keys that need their labels are ignored until they are`,
        AFFECTS_TRAFFIC,
      );
      this.plan.setLabels(undefined);
      this.onChange();
    });
    const informer: Informer<LabelledNode> = this.session.informer("/api/v1/nodes", {
      what: PROBLEM_TOPIC,
      problems: this.problems,
      affectsTraffic: true,
      metadataOnly: true,
      keep: ({ metadata }: NodeObject) => ({ metadata: referenceTo(metadata), labels: metadata.labels ?? {} }),
      onSettled: () => {
        this.stopWaiting();
        this.plan.setLabels(informer.hasSynced ? (name) => informer.get(name)?.labels : undefined);
        this.onChange();
      },
      onChange: (before, after) => {
        const differs = (key: string): boolean =>
          !before || !after || labelOf(before.labels, key) !== labelOf(after.labels, key);
        if (informer.hasSynced && this.plan.changeLabels((after ?? before)?.metadata.name ?? "", differs))
          this.onChange();
      },
    });
    return informer;
  }
}
