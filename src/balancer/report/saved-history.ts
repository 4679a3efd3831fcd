// A node may wait many minutes for its turn to report, so its episodes go to the state file at once, and outlast a reboot.
import { type Episode, HISTORY_FORMAT, readHistory } from "../../api/annotations/history.js";
import type { ObjectMeta } from "../../api/objects.js";
import type { Memory } from "../../apiservers/discovery/memory.js";
import type { Clock } from "../../base/time/clock.js";
import { withEarlierEpisodes } from "./episodes.js";

export class SavedHistory {
  /** Earlier processes recorded these. */
  private earlier: readonly Episode[];
  private hasReadNode = false;

  /** The memory must have been loaded. */
  constructor(
    private readonly memory: Pick<Memory, "state" | "update">,
    private readonly startedAt: string,
    private readonly clock: Clock,
  ) {
    // A history that cannot be read is replaced, here and on the Node, since no later one could be recorded otherwise.
    this.earlier = HISTORY_FORMAT.read(memory.state.history).value?.episodes ?? [];
  }

  /** `own` are the episodes that this process has seen. */
  including(own: readonly Episode[]): Episode[] {
    return this.after(this.earlier, own);
  }

  save(own: readonly Episode[]): void {
    const episodes = this.including(own);
    if (episodes.length > 0 || this.memory.state.history)
      this.memory.update({ history: HISTORY_FORMAT.withVersion({ episodes }) });
  }

  /** Returns the history that the Node should have. The Node is read once, since it may reach further back than the state file, which can be deleted. */
  async forNode(readNode: () => Promise<ObjectMeta>, own: readonly Episode[]): Promise<Episode[]> {
    if (!this.hasReadNode) {
      const node = await readNode();
      // What is older than the Node may be from a cluster that this machine has left.
      const saved = this.earlier.filter(({ since }) => Date.parse(since) >= Date.parse(node.creationTimestamp ?? ""));
      this.earlier = this.after(readHistory(node) ?? [], saved, saved[0]?.since);
      this.hasReadNode = true;
    }
    return this.including(own);
  }

  private after(earlier: readonly Episode[], later: readonly Episode[], laterFrom = this.startedAt): Episode[] {
    return withEarlierEpisodes(earlier, later, laterFrom, this.clock.wallTime());
  }
}
