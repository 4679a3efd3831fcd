import { systemClock } from "./time/clock.js";
import { formatDuration } from "./time/duration.js";

/** A scope aborts when any of its parents does, until it is released. `AbortSignal.any` would leak through a parent that lives long. */
export class AbortScope extends AbortController {
  private readonly parents: readonly AbortSignal[];
  private readonly follow = (): void => this.abort(this.parents.find(({ aborted }) => aborted)?.reason);

  constructor(...parents: readonly (AbortSignal | undefined)[]) {
    super();
    this.parents = parents.filter((parent) => parent !== undefined);
    for (const parent of this.parents) parent.addEventListener("abort", this.follow);
    if (this.parents.some(({ aborted }) => aborted)) this.follow();
  }

  release(): void {
    for (const parent of this.parents) parent.removeEventListener("abort", this.follow);
  }
}

/** Stops waiting for `work` when the signal aborts. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason);
    signal.addEventListener("abort", onAbort);
    if (signal.aborted) onAbort();
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", onAbort));
  });
}

export class TimeoutError extends Error {}

/** If `work` outlasts `ms`, its signal aborts, and the error says how long we waited. Node's own says only "aborted". */
export async function withTimeout<T>(ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const timeout = new AbortController();
  const cancel = systemClock.after(ms, () => timeout.abort());
  try {
    return await work(timeout.signal);
  } catch (error) {
    throw timeout.signal.aborted ? new TimeoutError(`no answer within ${formatDuration(ms)}`) : error;
  } finally {
    cancel();
  }
}
