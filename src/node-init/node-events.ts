import { messageOf } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import { pollUntilClear } from "../base/time/poll.js";
import type { Log } from "../daemon/log.js";
import type { ApiClient } from "../kube/api-client.js";
import { type EventContent, type InvolvedObject, recordEvent } from "../kube/events.js";
import { WorkQueue } from "../kube/work-queue.js";

/** A Node takes two writes by one of eight workers, so this many keep up with a large join. */
const WORKERS = 4;
/** A daemon has 3 s to stop, and must log what it has left unsent. */
const FLUSH_MS = 2 * SECOND;
const FLUSH_POLL_MS = 20;

/** Logs each Event at once, and records it from a queue of its own, so that no Node waits for that. */
export class NodeEvents {
  private readonly queue = new WorkQueue((id) => this.send(id), { workers: WORKERS });
  private readonly unsent = new Map<string, { readonly node: InvolvedObject; readonly content: EventContent }>();
  private count = 0;

  constructor(
    private readonly api: ApiClient,
    private readonly log: Log,
  ) {}

  add({ name = "", uid }: { name?: string; uid?: string }, content: EventContent): void {
    const level = content.type === "Normal" ? "info" : "warn";
    this.log[level]({ node: name, reason: content.reason }, `Node ${name}: ${content.note}`);
    const id = String(this.count++);
    this.unsent.set(id, { node: { apiVersion: "v1", kind: "Node", name, uid }, content });
    this.queue.add(id);
  }

  /** `lastWrites` are those in progress, which may add Events. */
  async close(lastWrites: Promise<void>): Promise<void> {
    let haveWritesEnded = false;
    void lastWrites.then(() => (haveWritesEnded = true));
    const look = async (): Promise<true | undefined> => (haveWritesEnded && this.unsent.size === 0 ? undefined : true);
    await pollUntilClear(look, { intervalMs: FLUSH_POLL_MS, deadline: performance.now() + FLUSH_MS });
    void this.queue.close();
    const { size } = this.unsent;
    if (size > 0)
      this.log.warn({ unsent: size }, `${size} Events about Nodes may not have been recorded; this log has their text`);
  }

  private async send(id: string): Promise<void> {
    const { node, content } = this.unsent.get(id)!;
    await recordEvent(this.api, "controller", node, content).catch((error: unknown) =>
      this.log.warn({ node: node.name }, `cannot record an Event for Node ${node.name}: ${messageOf(error)}`),
    );
    this.unsent.delete(id);
  }
}
