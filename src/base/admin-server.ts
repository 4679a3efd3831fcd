import { createServer, type Server } from "node:http";
import { SECOND } from "./clock.js";
import { messageOf } from "./errors.js";

/** A few probes and scrapers need no more, and a flood must not take the descriptors that traffic needs. */
const MAX_CONNECTIONS = 16;
/** So that idle callers cannot hold those few for long. */
const IDLE_TIMEOUT_MS = 5 * SECOND;

export interface Page {
  readonly status?: number;
  readonly type?: string;
  readonly headers?: Readonly<Record<string, string | number>>;
  readonly body: string;
}

export type Routes = Readonly<Record<string, () => Page | Promise<Page>>>;

/** A read-only HTTP server for probes, metrics and status. The route `*` takes any other path. */
export function createAdminServer(routes: Routes, maxConnections: number = MAX_CONNECTIONS): Server {
  const pageFor = async (method: string | undefined, path: string): Promise<Page> => {
    const route = Object.hasOwn(routes, path) ? routes[path] : routes["*"];
    if (!route) return { status: 404, body: `not found; this port serves ${Object.keys(routes).join(", ")}\n` };
    return method === "GET" || method === "HEAD" ? route() : { status: 405, body: "use GET\n" };
  };
  const server = createServer(async (request, response) => {
    const page = await pageFor(request.method, request.url?.split("?")[0] ?? "").catch((error: unknown): Page => ({
      status: 500,
      body: `${messageOf(error)}\n`,
    }));
    const { status = 200, type = "text/plain; charset=utf-8", headers, body } = page;
    response.writeHead(status, { "content-type": type, ...headers }).end(body);
  });
  server.maxConnections = maxConnections;
  return server.setTimeout(IDLE_TIMEOUT_MS);
}
