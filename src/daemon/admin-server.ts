import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { messageOf } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";

/** A few probes and scrapers need no more, and a flood must not take the descriptors that traffic needs. */
const MAX_CONNECTIONS = 16;
/** Idle callers must not hold those few connections for long. */
const IDLE_TIMEOUT_MS = 5 * SECOND;

export interface AdminPage {
  readonly status?: number;
  readonly type?: string;
  readonly headers?: Readonly<Record<string, string | number>>;
  readonly body: string;
}

export type AdminRoutes = Readonly<Record<string, (request: IncomingMessage) => AdminPage | Promise<AdminPage>>>;

/** A read-only HTTP server for probes, metrics and status. The route `*` takes any other path. */
export function createAdminServer(
  routes: AdminRoutes,
  {
    maxConnections = MAX_CONNECTIONS,
    takesAnyMethod = false,
  }: { maxConnections?: number; takesAnyMethod?: boolean } = {},
): Server {
  const pageFor = async (request: IncomingMessage): Promise<AdminPage> => {
    const { method, url = "" } = request;
    const [path = ""] = url.split("?");
    const route = Object.hasOwn(routes, path) ? routes[path] : routes["*"];
    if (!route) return { status: 404, body: `not found; this port serves ${Object.keys(routes).join(", ")}\n` };
    return takesAnyMethod || method === "GET" || method === "HEAD"
      ? route(request)
      : { status: 405, body: "use GET\n" };
  };
  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const page = await pageFor(request).catch((error: unknown): AdminPage => ({
      status: 500,
      body: `${messageOf(error)}\n`,
    }));
    const { status = 200, type = "text/plain; charset=utf-8", headers, body } = page;
    response.writeHead(status, { "content-type": type, ...headers }).end(body);
  };
  const server = createServer((request, response) => void answer(request, response));
  server.maxConnections = maxConnections;
  return server.setTimeout(IDLE_TIMEOUT_MS);
}
