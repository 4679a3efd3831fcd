// A node may wait many minutes for its turn to report, so its episodes go to the state file at once, and outlast a reboot.
import { type Episode, HISTORY_FORMAT, readHistory } from "../../api/annotations/history.js";
import type { ObjectMeta } from "../../api/objects.js";
import type { Memory } from "../../apiservers/discovery/memory.js";
import type { Clock } from "../../base/time/clock.js";
import { withEarlierEpisodes } from "./episodes.js";

export class SavedHistory {
  private restored: readonly Episode[];

  /** The memory must have been loaded. */
  constructor(
    private readonly memory: Pick<Memory, "state" | "update">,
    private readonly startedAt: string,
    private readonly clock: Clock,
  ) {
    // A history that cannot be read is replaced, here and on the Node, since no later one could be recorded otherwise.
    this.restored = HISTORY_FORMAT.read(memory.state.history).value?.episodes ?? [];
  }

  save(own: readonly Episode[]): void {
    const episodes = this.after(this.restored, own);
    if (episodes.length > 0 || this.memory.state.history)
      this.memory.update({ history: HISTORY_FORMAT.withVersion({ episodes }) });
  }

  /** Returns what earlier processes recorded. The Node may reach further back than the state file, which can be deleted. */
  earlierOf(node: ObjectMeta): readonly Episode[] {
    // What is older than the Node may be from a cluster that this machine has left.
    const restored = this.restored.filter(({ since }) => Date.parse(since) >= Date.parse(node.creationTimestamp ?? ""));
    this.restored = this.after(readHistory(node) ?? [], restored, restored[0]?.since);
    return this.restored;
  }

  after(earlier: readonly Episode[], later: readonly Episode[], laterFrom = this.startedAt): Episode[] {
    return withEarlierEpisodes(earlier, later, laterFrom, this.clock.wallTime());
  }
}
