export type Fields = Readonly<Record<string, unknown>>;

export interface Log {
  info(fields: Fields, message: string): void;
  warn(fields: Fields, message: string): void;
}

export const silentLog: Log = { info() {}, warn() {} };

/** What is wrong right now, by topic. Each problem is logged when it appears, changes or ends, and `status` lists them. */
export class Problems {
  private readonly byTopic = new Map<string, string>();

  constructor(private readonly log: Log) {}

  /** `message` is undefined when all is well. */
  set(topic: string, message: string | undefined): void {
    if (this.byTopic.get(topic) === message) return;
    if (message === undefined) {
      this.byTopic.delete(topic);
      this.log.info({ topic }, `${topic}: fine again`);
    } else {
      this.byTopic.set(topic, message);
      this.log.warn({ topic }, message);
    }
  }

  list(): { topic: string; message: string }[] {
    return [...this.byTopic].map(([topic, message]) => ({ topic, message }));
  }
}
