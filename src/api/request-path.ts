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
    if (value !== undefined) parameters.set(name, String(value));
  }
  return parameters.size > 0 ? `${route}?${parameters}` : route;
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
  const isTrue = (text: string): boolean => !/^(false|0)$/i.test(text);
  return {
    dryRun: query.getAll("dryRun"),
    // What is not a number stays text, for the server to refuse.
    gracePeriodSeconds: read("gracePeriodSeconds", (text) => (/^-?\d+$/.test(text) ? Number(text) : text)),
    propagationPolicy: read("propagationPolicy", String),
    orphanDependents: read("orphanDependents", isTrue),
    ignoreStoreReadErrorWithClusterBreakingPotential: read("ignoreStoreReadErrorWithClusterBreakingPotential", isTrue),
  };
}
