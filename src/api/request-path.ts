import type { RequestOptions } from "./calls.js";

type Query = NonNullable<RequestOptions["query"]>;

/** The path with `query` added. Values are escaped, and a path that a bad name could have redirected is refused. */
export function withQuery(path: string, query: Query = {}): string {
  const [route = "", ...rest] = path.split("?");
  // An empty or undefined name would turn the deletion of one object into that of the whole collection.
  const isRedirected =
    route !== "/" &&
    route
      .split("/")
      .slice(1)
      .some((segment) => /^(\.|%2e){0,2}$/i.test(segment));
  if (!route.startsWith("/") || isRedirected || /[^!-~]|#/.test(route)) {
    throw new TypeError(
      `${JSON.stringify(path)} is not an API path: it must start with /, have no empty, . or .. part, and have names passed through encodeURIComponent`,
    );
  }
  const parameters = new URLSearchParams(rest.join("?"));
  for (const [name, value] of Object.entries(query)) {
    if (value === undefined) continue;
    if (typeof value === "object" && !Array.isArray(value))
      throw new TypeError(`${name} must be text, such as "app=web", and not ${JSON.stringify(value)}`);
    parameters.set(name, String(value));
  }
  return parameters.size > 0 ? `${route}?${parameters}` : route;
}

/** Adds a call's options and its `query` to the path. Two values for one parameter are refused, since one would be dropped. */
export function withOptions(path: string, options: Query, query: Query = {}): string {
  let target = withQuery(path);
  for (const [name, value] of [...Object.entries(options), ...Object.entries(query)]) {
    if (value === undefined) continue;
    const before = parameterOf(target, name);
    if (before !== undefined && before !== String(value))
      throw new TypeError(`${name} is given twice, as ${JSON.stringify(before)} and as ${JSON.stringify(value)}`);
    target = withQuery(target, { [name]: value });
  }
  return target;
}

export function parameterOf(path: string, name: string): string | undefined {
  return new URLSearchParams(path.split("?")[1]).get(name) ?? undefined;
}

/** A subresource counts as its object. The result is undefined for a path such as /version, and for one that is passed on. */
export function resourceKindOf(path: string): "collection" | "object" | undefined {
  const [, rest] = /^\/(?:api|apis\/[^/?]+)\/[^/?]+\/([^?]+)/.exec(path) ?? [];
  if (rest === undefined || isPassedOn(path)) return undefined;
  return /^(namespaces\/[^/]+\/(?!(status|finalize)$))?[^/]+$/.test(rest) ? "collection" : "object";
}

/** The apiserver fetches a pod's log from its kubelet. */
export function isPodLog(path: string): boolean {
  return /^\/api\/v1\/namespaces\/[^/]+\/pods\/[^/]+\/log(\?|$)/.test(path);
}

export function isFollowedLog(path: string): boolean {
  return isPodLog(path) && isTrue(parameterOf(path, "follow") ?? "false");
}

/** The older form of a watch has the word in its path. */
export function isWatch(path: string): boolean {
  if (/^\/(api|apis\/[^/?]+)\/[^/?]+\/watch\//.test(path)) return true;
  return resourceKindOf(path) !== undefined && isTrue(parameterOf(path, "watch") ?? "false");
}

/** The apiserver reads any other value of a parameter as true. */
function isTrue(text: string): boolean {
  return !/^(false|0)$/i.test(text);
}

/** Whether the apiserver passes this request on to a pod, node or Service, which may act on it in any way. */
export function isPassedOn(path: string): boolean {
  return /^\/api\/v1\/(nodes|namespaces\/[^/]+\/(pods|services))\/[^/]+\/(proxy|exec|attach|portforward)([/?]|$)/.test(
    path,
  );
}

/**
 * A delete is given a body, so that it can be held back like any other write. The server then ignores these options in
 * the query, where a dry run would become a real one, so they are copied.
 */
export function deleteOptionsIn(path: string): object {
  const query = new URLSearchParams(path.split("?")[1]);
  const read = <T>(name: string, parse: (text: string) => T): T | undefined =>
    query.has(name) ? parse(query.get(name) ?? "") : undefined;
  return {
    dryRun: query.getAll("dryRun"),
    // What is not a number stays text, for the server to refuse.
    gracePeriodSeconds: read("gracePeriodSeconds", (text) => (/^-?\d+$/.test(text) ? Number(text) : text)),
    propagationPolicy: read("propagationPolicy", String),
    orphanDependents: read("orphanDependents", isTrue),
    ignoreStoreReadErrorWithClusterBreakingPotential: read("ignoreStoreReadErrorWithClusterBreakingPotential", isTrue),
  };
}
