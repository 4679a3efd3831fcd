// An HTTP server with no port. The official client talks to it in memory, and it passes each request on with failover.
import { once } from "node:events";
import { createServer, type IncomingMessage, type OutgoingHttpHeaders, type ServerResponse } from "node:http";
import { type Duplex, duplexPair, pipeline } from "node:stream";
import { finished } from "node:stream/promises";
import { ApiError, OutcomeUnknownError, type Status, UnavailableError } from "../../api/errors.js";
import { deleteOptionsIn, isPassedOn, isPodLog, resourceKindOf, withQuery } from "../../api/request-path.js";
import { messageOf } from "../../base/errors.js";
import { readBytes } from "../../base/read-body.js";
import { AbortScope } from "../../base/signals.js";
import { SECOND } from "../../base/time/clock.js";
import type { Log } from "../../daemon/log.js";
import { type ApiResponse, type Call, type CallLimits, describeCall } from "../../failover/call.js";
import type { FailoverClient } from "../../failover/client.js";
import { perform } from "../../failover/retry.js";
import { listAndWatch } from "../../failover/watch/list-watch.js";
import { watchFrom } from "../../failover/watch/resumable-watch.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../../failover/watch/stall.js";
import { Store } from "../../failover/watch/store.js";
import { keepCachesWarm } from "../../failover/watch/warm-caches.js";
import { warnOfRelist, warnWhileStale } from "../warnings.js";

/** An apiserver's own limit on a request is 60 s, and the official client sets none. */
const TIMEOUT_MS = 70 * SECOND;
/** An apiserver takes 3 MB, but a proxied upload may be larger. */
const MAX_REQUEST_BYTES = 256 * 1024 * 1024;
/** Version 2 gives a watch up after 30 s of silence. Both versions pass over an empty line. */
const HEARTBEAT_MS = 10 * SECOND;
const HOP_BY_HOP = ["host", "connection", "keep-alive", "transfer-encoding", "content-length", "expect"];

export class Gateway {
  private readonly server = createServer(
    { keepAliveTimeout: 0 },
    (request, response) => void this.serve(request, response),
  );

  /** `serverUrl` is the kubeconfig's name for the cluster. `client` is called for each request, and may reject. */
  constructor(
    private readonly serverUrl: string,
    private readonly client: () => Promise<FailoverClient>,
    private readonly log: Log,
  ) {
    this.server.on("upgrade", (request, client, head) => {
      this.tunnel(request, client, head).catch((error: Error) =>
        client.end(`HTTP/1.1 503 Service Unavailable\r\n\r\n${error.message}`),
      );
    });
  }

  /** A new connection to it. Nothing outside this process can make one. */
  connect(): Duplex {
    const [near, far] = duplexPair();
    // HTTP clients expect a socket's methods. The real connections beyond are what keep the process alive.
    for (const [side, other] of [
      [near, far],
      [far, near],
    ] as const) {
      const self = (): Duplex => side;
      Object.assign(side, { ref: self, unref: self, setTimeout: self, setNoDelay: self, setKeepAlive: self });
      side.on("error", () => {}).on("close", () => (side.writableFinished ? other.end() : other.destroy()));
    }
    this.server.emit("connection", far);
    return near;
  }

  /** An agent leads here whatever the request's URL, and that may be another cluster's. */
  private async clientFor({ headers }: IncomingMessage): Promise<FailoverClient> {
    if (new URL(`https://${headers.host}`).host === new URL(this.serverUrl).host) return this.client();
    throw new Error(
      `a request for ${headers.host} was not sent, since the kubeconfig's current cluster is ${this.serverUrl}; use a KubeConfig for each cluster`,
    );
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const gone = new AbortController();
    response.on("close", () => response.writableFinished || gone.abort());
    try {
      const client = await this.clientFor(request);
      const call = await callFor(request);
      const limits = { signal: gone.signal, timeoutMs: TIMEOUT_MS };
      if (isJsonWatch(call)) await relayWatch(client, call, response, limits, this.log);
      else if (isPodLog(call.path)) await relayLog(await perform(client, call, limits), call, response, this.log);
      else relayResponse(await perform(client, call, limits), call, response);
    } catch (error) {
      const status = { kind: "Status", apiVersion: "v1", status: "Failure", ...statusFor(error) };
      if (response.headersSent) response.end(`${JSON.stringify({ type: "ERROR", object: status })}\n`);
      else response.writeHead(status.code, { "content-type": "application/json" }).end(JSON.stringify(status));
    }
  }

  private async tunnel(request: IncomingMessage, caller: Duplex, head: Buffer): Promise<void> {
    const client = await this.clientFor(request);
    const limits = { timeoutMs: TIMEOUT_MS };
    // An exec cannot be sent twice, so a harmless read first finds a replica that answers.
    await perform(client, { method: "GET", path: "/version", kind: "read" }, limits);
    const headers = { ...endToEnd(request), connection: "Upgrade" };
    const { status, response, body, replica } = await perform(
      client,
      { method: request.method ?? "GET", path: request.url ?? "/", headers, kind: "opaque" },
      limits,
    );

    const answered = {
      ...endToEnd(response),
      ...(status === 101 ? { connection: "Upgrade" } : { "content-length": body.length }),
    };
    const lines = Object.entries(answered).map(([name, value]) => `${name}: ${value}\r\n`);
    caller.write(`HTTP/1.1 ${status} ${response.statusMessage}\r\n${lines.join("")}\r\n`);
    if (status !== 101) return void caller.end(body);
    caller.unshift(head);
    pipeline(caller, response.socket, caller, () => {});
    response.socket.once("close", replica.hold());
  }
}

async function callFor(request: IncomingMessage): Promise<Call> {
  const { method = "GET", url: path = "/" } = request;
  const headers = endToEnd(request);
  if (method === "GET" || method === "HEAD") {
    const goesOn = isPassedOn(path) || isPodLog(path) || /[?&](watch|follow)=(true|1)/.test(path);
    return {
      method,
      path,
      headers,
      kind: goesOn ? "stream" : "read",
      size: resourceKindOf(path) === "object" ? "object" : "collection",
    };
  }
  const body = await readBytes(request, MAX_REQUEST_BYTES);
  if (isPassedOn(path) || (body.length === 0 && method !== "DELETE"))
    return { method, path, headers, body, kind: "opaque" };
  if (body.length > 0) return { method, path, headers, body, kind: "write" };
  return {
    method,
    path,
    headers: { ...headers, "content-type": "application/json" },
    body: Buffer.from(JSON.stringify(deleteOptionsIn(path))),
    kind: "write",
  };
}

/** Other watches are passed through as they are, and end if their replica does. */
function isJsonWatch({ path, headers, kind }: Call): boolean {
  return (
    kind === "stream" &&
    /[?&]watch=(true|1)/.test(path) &&
    !isPassedOn(path) &&
    !/sendInitialEvents=|^\/(api|apis\/[^/]+)\/[^/]+\/watch\//.test(path) &&
    !/protobuf|cbor|;as=/.test(String(headers?.accept))
  );
}

function relayResponse(
  { status, response: from, body, replica }: ApiResponse,
  { kind }: Call,
  response: ServerResponse,
): void {
  response.writeHead(status, endToEnd(from));
  if (kind !== "stream" || status >= 300) return void response.end(body);
  response.flushHeaders();
  const release = replica.hold();
  pipeline(from, response, () => release());
}

/**
 * The official client pipes a log into the caller's stream, and handles no error: version 1 would leave that stream open for
 * ever, and version 2 would crash. So a log that breaks off ends in order, with a last line that says so.
 */
async function relayLog(answer: ApiResponse, call: Call, response: ServerResponse, log: Log): Promise<void> {
  const { status, response: from, replica } = answer;
  if (status >= 300) return relayResponse(answer, call, response);
  response.writeHead(status, endToEnd(from)).flushHeaders();
  const release = replica.hold();
  response.once("close", () => from.destroy());
  from.pipe(response, { end: false });
  try {
    await finished(from);
    response.end();
  } catch (error) {
    if (response.destroyed) return;
    const message = `${describeCall(call)} broke off at ${replica.address} (${messageOf(error)}); ask again with sinceTime for the rest`;
    log.warn({}, message);
    response.end(`\nkubemoor: ${message}\n`);
  } finally {
    release();
  }
}

/** The client sees one unbroken stream, so an informer never meets the reset that would stop it. */
async function relayWatch(
  client: FailoverClient,
  { path, headers }: Call,
  response: ServerResponse,
  limits: CallLimits,
  log: Log,
): Promise<void> {
  const url = new URL(path, "https://any");
  const take = (name: string): string => {
    const value = url.searchParams.get(name) ?? "";
    url.searchParams.delete(name);
    return value;
  };
  const [, version, bookmarks, seconds] = [
    take("watch"),
    take("resourceVersion"),
    take("allowWatchBookmarks"),
    Number(take("timeoutSeconds")),
  ];
  const scope = new AbortScope(
    limits.signal,
    client.closed,
    seconds > 0 ? AbortSignal.timeout(seconds * SECOND) : undefined,
  );
  // We read the events ourselves, so they must come uncompressed.
  const { "accept-encoding": _, ...passed } = headers ?? {};
  const staleness = warnWhileStale(log, url.pathname);
  const watchLimits = {
    ...limits,
    signal: scope.signal,
    stallTimeoutMs: DEFAULT_STALL_TIMEOUT_MS,
    headers: passed,
    staleness,
    onRelist: warnOfRelist(log, url.pathname),
  };
  const collection = withQuery(url.pathname + url.search);
  // With no version, the first events are in no order, so only a list gives a point to resume from.
  const updates =
    version === "" || version === "0"
      ? listAndWatch(client, collection, new Store(), watchLimits)
      : watchFrom(client, collection, { version }, watchLimits);

  const stopWarming = keepCachesWarm(client, collection, watchLimits);
  const heartbeat = setInterval(() => response.headersSent && response.write("\n"), HEARTBEAT_MS);
  try {
    for await (const update of updates) {
      if (!response.headersSent) response.writeHead(200, { "content-type": "application/json" }).flushHeaders();
      if (!("object" in update) || (update.type === "BOOKMARK" && bookmarks !== "true")) continue;
      if (!response.write(`${JSON.stringify(update)}\n`)) await once(response, "drain", { signal: scope.signal });
    }
  } catch (error) {
    if (!scope.signal.aborted) throw error;
    response.end();
  } finally {
    clearInterval(heartbeat);
    stopWarming();
    staleness.close();
    scope.release();
  }
}

function endToEnd({ headers }: IncomingMessage): OutgoingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.includes(name)));
}

function statusFor(error: unknown): Status {
  if (error instanceof ApiError) return error.status;
  const message = messageOf(error);
  if (error instanceof OutcomeUnknownError) return { code: 504, reason: "OutcomeUnknown", message };
  return error instanceof UnavailableError
    ? { code: 503, reason: "ServiceUnavailable", message }
    : { code: 502, reason: "BadGateway", message };
}
