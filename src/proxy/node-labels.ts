import { labelOf, type Labels, type NodeObject, type Stamp, stampOf } from "../api/objects.js";
import type { Problems } from "../base/log.js";
import { Feed } from "../client/feed.js";
import type { Link } from "../client/link.js";
import type { Plan } from "./plan.js";

interface Labelled {
  readonly metadata: Stamp;
  readonly labels: Labels;
}

/** Gives a plan the other Nodes' labels. Every node watching every Node is costly, so it does so only while they are needed. */
export class NodeLabels {
  private feed: Feed<Labelled> | undefined;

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
    return this.feed?.isSettled === false;
  }

  /** Starts or stops the watch, as the plan needs. */
  adjust(): void {
    if (this.plan.needsLabels === this.isWatching) return;
    this.feed?.close();
    this.feed = this.plan.needsLabels ? this.open() : undefined;
    this.plan.setLabels("loading");
  }

  private open(): Feed<Labelled> {
    const feed: Feed<Labelled> = new Feed(this.link, "/api/v1/nodes", {
      what: "Nodes' labels, for topology keys",
      problems: this.problems,
      metadataOnly: true,
      keep: ({ metadata }: NodeObject) => ({ metadata: stampOf(metadata), labels: metadata.labels ?? {} }),
      onSettled: () => {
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
