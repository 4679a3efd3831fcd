// Reads an object, changes it, and writes it back, again and again until no other writer gets in between.
import { checkOptions, WRITE_OPTIONS } from "../api/call-options.js";
import type { KubernetesObject, WriteOptions } from "../api/calls.js";
import { hasStatusCode, OutcomeUnknownError } from "../api/errors.js";
import { type Backoff, backoffMs } from "../base/time/backoff.js";
import { foregroundClock as clock, SECOND, sleep } from "../base/time/clock.js";
import type { ApiClient } from "./api-client.js";
import { toJsonBody } from "./json-body.js";

/** The pauses are spread widely, so that writers who have collided do not collide again. */
const CONFLICT_BACKOFF: Backoff = { firstMs: 10, maxMs: SECOND / 2, spread: 0.9 };

type UpdateLimits = WriteOptions & { readonly timeoutMs: number };

/** No attempt starts after `timeoutMs`. The last conflict is then thrown. */
export async function updateObject<T extends object>(
  api: Pick<ApiClient, "get" | "replace">,
  path: string,
  change: (current: T) => T | Promise<T>,
  options: UpdateLimits,
): Promise<T> {
  checkOptions("update", options, WRITE_OPTIONS);
  const { signal, timeoutMs, onWarning } = options;
  const deadline = clock.now() + timeoutMs;
  for (let conflicts = 0; ; conflicts++) {
    const current = await api.get<T & KubernetesObject>(path, { signal, timeoutMs, onWarning });
    const changed: (T & KubernetesObject) | undefined = await change(structuredClone(current));
    if (typeof changed !== "object" || changed === null)
      throw new TypeError(`the function that updates ${path} must return the object, changed or not`);
    if (toJsonBody(changed) === JSON.stringify(current)) return current;
    // Without the version that was read, the server would let this write undo another's.
    const metadata = { ...changed.metadata, resourceVersion: current.metadata?.resourceVersion };
    try {
      return await replaceOnce<T>(api, path, { ...changed, metadata }, options);
    } catch (error) {
      if (!hasStatusCode(error, 409) || clock.now() >= deadline) throw error;
    }
    await sleep(clock, backoffMs(CONFLICT_BACKOFF, conflicts), signal);
  }
}

/**
 * Of two writes with one resourceVersion, at most one is applied, so a write whose outcome is unknown is sent again. If that is
 * refused, the first may be the reason, and the outcome stays unknown.
 */
async function replaceOnce<T extends object>(
  api: Pick<ApiClient, "replace">,
  path: string,
  object: T,
  options: WriteOptions,
): Promise<T> {
  try {
    return await api.replace(path, object, options);
  } catch (error) {
    if (!(error instanceof OutcomeUnknownError)) throw error;
    return api.replace(path, object, options).catch(() => Promise.reject(error));
  }
}
