// Refuses an option that a call would not honour. A dropped selector or dry run deletes what its caller meant to keep.
import type { DeleteOptions, GetOptions, ListOptions, PatchOptions, WriteOptions } from "./calls.js";
import { isFollowedLog, isWatch, parameterOf, resourceKindOf } from "./request-path.js";

/** Every option of a type must be listed, or the list does not compile. */
export type OptionNames<Options> = Readonly<Record<keyof Options, true>>;

export const REQUEST_OPTIONS = { signal: true, timeoutMs: true, query: true, onWarning: true } as const;
export const SELECTOR_OPTIONS = { labelSelector: true, fieldSelector: true } as const;
export const GET_OPTIONS: OptionNames<GetOptions> = { ...REQUEST_OPTIONS, resourceVersion: true };
export const LIST_OPTIONS: OptionNames<ListOptions> = {
  ...GET_OPTIONS,
  ...SELECTOR_OPTIONS,
  resourceVersionMatch: true,
  pageSize: true,
};
export const WRITE_OPTIONS: OptionNames<WriteOptions> = {
  ...REQUEST_OPTIONS,
  dryRun: true,
  fieldManager: true,
  fieldValidation: true,
};
export const PATCH_OPTIONS: OptionNames<PatchOptions> = { ...WRITE_OPTIONS, type: true, force: true };
export const DELETE_OPTIONS: OptionNames<DeleteOptions> = {
  ...REQUEST_OPTIONS,
  ...SELECTOR_OPTIONS,
  dryRun: true,
  gracePeriodSeconds: true,
  propagationPolicy: true,
  preconditions: true,
};

/** An option that is `undefined` counts as not given. */
export function checkOptions(caller: string, options: unknown, known: object): void {
  if (!isRecord(options)) throw new TypeError(`the options of ${caller} must be an object`);
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !Object.hasOwn(known, name))
      throw new TypeError(`${caller} has no option ${name}; its options are ${Object.keys(known).sort().join(", ")}`);
    if ((name === "query" || name === "indexes") && value !== undefined && !isRecord(value))
      throw new TypeError(`the option ${name} of ${caller} must be a plain object`);
  }
}

/** The entries of a Map or of URLSearchParams are not properties, and would be dropped. */
function isRecord(value: unknown): value is object {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** A call resolves when its response has ended, which a stream's never does. `target` includes the query. */
export function refuseEndlessStream(verb: string, target: string): void {
  const call = `${verb} of ${target.split("?")[0]}`;
  if (isWatch(target)) throw new TypeError(`${call} asks for a watch, which never ends; use watch or cache`);
  if (isFollowedLog(target))
    throw new TypeError(
      `${call} asks to follow a log, which may never end; leave follow out and ask again with sinceTime, or use Log of @kubernetes/client-node with kubemoor/client-node`,
    );
}

/** Only the apiserver's own resources take the API's options. A pod behind a proxy path would ignore them. */
export function checkCallOptions(verb: string, path: string, options: unknown, known: object): void {
  const isResource = resourceKindOf(path) !== undefined;
  const { type } = PATCH_OPTIONS;
  const plain = verb === "patch" ? { ...REQUEST_OPTIONS, type } : REQUEST_OPTIONS;
  checkOptions(isResource ? verb : `${verb} of ${path}, which is not a resource,`, options, isResource ? known : plain);
}

/** Returns the value of the query parameter. */
export function dryRunOf({ dryRun }: WriteOptions): "All" | undefined {
  if (dryRun === undefined || dryRun === false) return undefined;
  if (dryRun === true || String(dryRun) === "All") return "All";
  throw new TypeError(`dryRun is true, false or "All", not ${JSON.stringify(dryRun)}`);
}

export function checkDeletion(path: string, options: DeleteOptions): void {
  checkCallOptions("delete", path, options, DELETE_OPTIONS);
  if (options.preconditions !== undefined) checkPreconditions(path, options.preconditions);
  const given = [options, options.query ?? {}].flatMap((each) =>
    Object.entries(each).flatMap(([name, text]) => (Object.hasOwn(SELECTOR_OPTIONS, name) ? String(text ?? "") : [])),
  );
  const selectors = [...given, ...Object.keys(SELECTOR_OPTIONS).flatMap((name) => parameterOf(path, name) ?? [])];
  // The server skips empty terms, so a selector that names no key, such as ",", matches everything.
  const selects = selectors.some((text) => /[a-z\d]/i.test(text));
  const isCollection = resourceKindOf(path) === "collection";
  if (isCollection && selectors.length > 0 && !selects)
    throw new TypeError(`an empty selector would delete all of ${path}; if you mean that, leave the option out`);
  if (selectors.some((text) => text.trim() !== "") && resourceKindOf(path) === "object")
    throw new TypeError(`${path} is one object, and would be deleted whatever the selector; give its collection`);
}

function checkPreconditions(path: string, preconditions: object): void {
  checkOptions("preconditions", preconditions, { uid: true, resourceVersion: true });
  const entries = Object.entries(preconditions);
  const [empty] = entries.find(([, value]) => !value) ?? [];
  if (entries.length > 0 && empty === undefined) return;
  throw new TypeError(
    `${empty ? `preconditions.${empty}` : "preconditions"} is empty, so it would not guard the deletion of ${path}; if you mean that, leave it out`,
  );
}
