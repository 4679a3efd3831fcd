import { labelOf, type Labels, type NodeObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import { SECOND, systemClock, Timer } from "../../base/time/clock.js";
import type { Problems } from "../../daemon/problems.js";
import type { Informer } from "../../kube/informer.js";
import type { Session } from "../../kube/session.js";
import type { Plan } from "../routing/plan.js";

const WHAT = "Nodes' labels for topology keys";
/** Several times what 5,000 Nodes take. Rules wait for the list this long, and after that going anywhere beats going nowhere. */
const LIST_PATIENCE_MS = 15 * SECOND;

interface Labelled {
  readonly metadata: ObjectReference;
  readonly labels: Labels;
}

/** Gives a plan the other Nodes' labels. Every node watching every Node is costly, so it does so only while they are needed. */
export class NodeLabels {
  private informer: Informer<Labelled> | undefined;
  private isOverdue = false;
  private readonly patience = new Timer(systemClock);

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
    this.patience.clear();
    this.isOverdue = false;
    this.informer = this.plan.needsLabels ? this.open() : undefined;
    this.plan.setLabels("loading");
  }

  private open(): Informer<Labelled> {
    this.patience.set(LIST_PATIENCE_MS, () => {
      this.isOverdue = true;
      this.problems.set(WHAT, `${WHAT} have not been listed yet, so those keys are ignored for now`);
      this.plan.setLabels(undefined);
      this.onChange();
    });
    const informer: Informer<Labelled> = this.session.informer("/api/v1/nodes", {
      what: WHAT,
      problems: this.problems,
      metadataOnly: true,
      keep: ({ metadata }: NodeObject) => ({ metadata: referenceTo(metadata), labels: metadata.labels ?? {} }),
      onSettled: () => {
        this.patience.clear();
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
