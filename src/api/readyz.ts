import { listSome } from "../base/text.js";

/** A starting apiserver fails dozens of checks, and the first few say enough. */
const MAX_NAMED_CHECKS = 3;

/** The names of the failed checks in the body of an apiserver's /readyz. */
export function failingChecks(body: string): string[] {
  return Array.from(body.matchAll(/^\[-\]([\w/.-]+) failed/gm), ([, check = ""]) => check);
}

export function describeUnready(status: number, failing: readonly string[]): string {
  return failing.length > 0 ? `/readyz fails: ${listSome(failing, MAX_NAMED_CHECKS)}` : `/readyz answers ${status}`;
}
