import type { Log } from "./log.js";

export interface Problem {
  /** A stable key, such as `kubeconfig`. Programs may act on it, and never on the message. */
  readonly topic: string;
  readonly message: string;
}

/** What is wrong right now, by topic. Each problem is logged when it appears, changes or ends, and `status` lists them. */
export class Problems {
  private readonly byTopic = new Map<string, string>();

  constructor(private readonly log: Log) {}

  /** `message` is undefined when all is well. */
  set(topic: string, message: string | undefined): void {
    const before = this.byTopic.get(topic);
    if (before === message) return;
    if (message === undefined) {
      this.byTopic.delete(topic);
      this.log.info({ topic }, `this warning no longer applies: ${before}`);
    } else {
      this.byTopic.set(topic, message);
      this.log.warn({ topic }, message);
    }
  }

  list(): Problem[] {
    return [...this.byTopic].map(([topic, message]) => ({ topic, message }));
  }
}
