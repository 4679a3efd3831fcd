import type { Log } from "./log.js";

export interface Problem {
  /** A stable key, such as `kubeconfig`. Programs may act on it, and never on the message. */
  readonly topic: string;
  readonly message: string;
  /** The topic has had a problem since this time, though its message may have changed. */
  readonly since: string;
  /** Traffic is or may be wrong while it lasts, so `status` exits with 1. */
  readonly affectsTraffic: boolean;
}

export interface ProblemDetails {
  readonly affectsTraffic?: boolean | undefined;
  /** The default is when it is first reported. */
  readonly since?: Date | undefined;
}

export const AFFECTS_TRAFFIC: ProblemDetails = { affectsTraffic: true };

export function isTrafficAtRisk(problems: readonly Problem[]): boolean {
  return problems.some(({ affectsTraffic }) => affectsTraffic);
}

/** What is wrong right now, by topic. Each problem is logged when it appears, changes or ends, and `status` lists them. */
export class Problems {
  private readonly byTopic = new Map<string, Problem>();

  constructor(private readonly log: Log) {}

  /** `message` is undefined when all is well. */
  set(topic: string, message: string | undefined, details: ProblemDetails = {}): void {
    const before = this.byTopic.get(topic);
    if (before?.message === message) return;
    if (message === undefined) {
      this.byTopic.delete(topic);
      this.log.info({ topic }, `this warning no longer applies: ${before?.message}`);
    } else {
      const since = before?.since ?? (details.since ?? new Date()).toISOString();
      const { affectsTraffic = false } = details;
      this.byTopic.set(topic, { topic, message, since, affectsTraffic });
      this.log.warn({ topic, since, affectsTraffic }, message);
    }
  }

  list(): Problem[] {
    return [...this.byTopic.values()];
  }
}
