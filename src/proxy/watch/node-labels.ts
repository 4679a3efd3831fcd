import { labelOf, type Labels, type NodeObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import { SECOND, systemClock, Timer } from "../../base/time/clock.js";
import type { Problems } from "../../daemon/problems.js";
import type { Informer } from "../../kube/informer.js";
import type { Session } from "../../kube/session.js";
import type { Plan } from "../routing/plan.js";

const PROBLEM_TOPIC = "Nodes' labels for topology keys";
/** Several times what 5,000 Nodes take. Rules wait for the list this long, and after that going anywhere beats going nowhere. */
const LIST_TIMEOUT_MS = 15 * SECOND;

interface LabelledNode {
  readonly metadata: ObjectReference;
  readonly labels: Labels;
}

/** Gives a plan the other Nodes' labels. Every node watching every Node is costly, so it does so only while they are needed. */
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
    this.listTimeout.clear();
    this.isOverdue = false;
    this.informer = this.plan.needsLabels ? this.open() : undefined;
    this.plan.setLabels("loading");
  }

  private open(): Informer<LabelledNode> {
    this.listTimeout.set(LIST_TIMEOUT_MS, () => {
      this.isOverdue = true;
      this.problems.set(PROBLEM_TOPIC, `${PROBLEM_TOPIC} have not been listed yet, so those keys are ignored for now`);
      this.plan.setLabels(undefined);
      this.onChange();
    });
    const informer: Informer<LabelledNode> = this.session.informer("/api/v1/nodes", {
      what: PROBLEM_TOPIC,
      problems: this.problems,
      metadataOnly: true,
      keep: ({ metadata }: NodeObject) => ({ metadata: referenceTo(metadata), labels: metadata.labels ?? {} }),
      onSettled: () => {
        this.listTimeout.clear();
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
