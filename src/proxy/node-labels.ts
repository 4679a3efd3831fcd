import { labelOf, type Labels, type NodeObject, type Stamp, stampOf } from "../api/objects.js";
import { Alarm, SECOND, systemClock } from "../base/clock.js";
import type { Problems } from "../base/log.js";
import { Feed } from "../client/feed.js";
import type { Link } from "../client/link.js";
import type { Plan } from "./plan.js";

const WHAT = "Nodes' labels for topology keys";
/** Several times what 5,000 Nodes take. Rules wait for the list this long, and after that going anywhere beats going nowhere. */
const LIST_PATIENCE_MS = 15 * SECOND;

interface Labelled {
  readonly metadata: Stamp;
  readonly labels: Labels;
}

/** Gives a plan the other Nodes' labels. Every node watching every Node is costly, so it does so only while they are needed. */
export class NodeLabels {
  private feed: Feed<Labelled> | undefined;
  private isOverdue = false;
  private readonly patience = new Alarm(systemClock);

  constructor(
    private readonly link: Link,
    private readonly plan: Plan,
    private readonly problems: Problems,
    private readonly onChange: () => void,
  ) {}

  get isWatching(): boolean {
    return this.feed !== undefined;
  }

  get isLoading(): boolean {
    return this.feed?.isSettled === false && !this.isOverdue;
  }

  /** Starts or stops the watch, as the plan needs. */
  adjust(): void {
    if (this.plan.needsLabels === this.isWatching) return;
    this.feed?.close();
    this.patience.clear();
    this.isOverdue = false;
    this.feed = this.plan.needsLabels ? this.open() : undefined;
    this.plan.setLabels("loading");
  }

  private open(): Feed<Labelled> {
    this.patience.set(LIST_PATIENCE_MS, () => {
      this.isOverdue = true;
      this.problems.set(WHAT, `${WHAT} have not been listed yet, so those keys are ignored for now`);
      this.plan.setLabels(undefined);
      this.onChange();
    });
    const feed: Feed<Labelled> = new Feed(this.link, "/api/v1/nodes", {
      what: WHAT,
      problems: this.problems,
      metadataOnly: true,
      keep: ({ metadata }: NodeObject) => ({ metadata: stampOf(metadata), labels: metadata.labels ?? {} }),
      onSettled: () => {
        this.patience.clear();
        this.plan.setLabels(feed.hasSynced ? (name) => feed.get(name)?.labels : undefined);
        this.onChange();
      },
      onChange: (before, after) => {
        const differs = (key: string): boolean =>
          !before || !after || labelOf(before.labels, key) !== labelOf(after.labels, key);
        if (feed.hasSynced && this.plan.changeLabels((after ?? before)?.metadata.name ?? "", differs)) this.onChange();
      },
    });
    return feed;
  }
}
