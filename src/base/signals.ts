import { setTimeout as sleep } from "node:timers/promises";
import { jitter, SECOND } from "./time/clock.js";

const FIRST_RETRY_MS = 25;

/** Aborts when any parent does, until it is released. `AbortSignal.any` would leak through a parent that lives long. */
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

/** Rejects with the signal's own reason, where Node's would wrap it. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => signal.throwIfAborted());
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

/** The pause after `failures` in a row. */
export function backOffMs(failures: number, maxMs: number = SECOND): number {
  return jitter(Math.min(maxMs, FIRST_RETRY_MS * 2 ** failures), 0.5, Math.random);
}
