import { once } from "node:events";
import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { Agent, request } from "node:https";
import { connect as connectTcp, isIP, type Socket } from "node:net";
import {
  checkServerIdentity,
  connect,
  type ConnectionOptions,
  type DetailedPeerCertificate,
  type TLSSocket,
} from "node:tls";
import type { Endpoint } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import { type ForwardProxy, UntrustedServerError } from "../base/forward-proxy.js";
import { readBody } from "../base/read-body.js";
import { AbortScope, withTimeout } from "../base/signals.js";
import { SECOND } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import { VERSION } from "../base/version.js";
import type { Identity } from "../kubeconfig/credentials.js";
import { type HandshakeOutcome, readCertificate, type ServedCertificate } from "./served-certificate.js";
import { type RequestProgress, TransportError } from "./transport-error.js";

/** TCP keepalives cost the apiserver nothing, and show within some 15 s that an idle connection's host is gone. */
const KEEPALIVE_AFTER_MS = 5 * SECOND;

/** client-go gives a TLS handshake as long. */
const HANDSHAKE_TIMEOUT_MS = 10 * SECOND;

type DialOptions = ConnectionOptions & { readonly dialSignal?: AbortSignal };
type DialListener = (error: unknown, socket?: TLSSocket) => void;

export interface ApiRequest {
  readonly method?: string;
  readonly path: string;
  readonly headers?: OutgoingHttpHeaders;
  readonly body?: Buffer;
  readonly signal?: AbortSignal;
  readonly connectTimeoutMs?: number;
  /** `onConnect` is called when the host answers a SYN, if this request has to open a connection. */
  readonly onConnect?: () => void;
  /** `onSent` is called when the request starts to leave this machine. */
  readonly onSent?: () => void;
  /** Holds the body back until the server asks for it (100 Continue), and then sends it only if this returns true. */
  readonly onContinue?: () => boolean;
}

type TokenOwner = "kubeconfig" | "caller";

export interface ExchangeLimits {
  readonly timeoutMs: number;
  readonly maxBytes: number;
}

export interface TextResponse {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: string;
}

export interface ChannelOptions {
  readonly maxIdleConnections: number;
  /** Its connections never keep the process alive. */
  readonly isBackground?: boolean;
  /** The DNS name by which the user knows this address. */
  readonly knownAs?: string;
  /** Another program named this address, and could hold a certificate for it. So only the kubeconfig's names count. */
  readonly isHint?: () => boolean;
  /** The name by which a balancer's clients reach this replica. Handshakes ask for the certificate that those clients get. */
  readonly dialledAs?: () => string | undefined;
  /** `onHandshake` hears of each handshake that showed a certificate. */
  readonly onHandshake?: (outcome: HandshakeOutcome) => void;
  /** `onLost` is called when the last connection ends while idle, which is often the first sign of a stop. */
  readonly onLost?: () => void;
}

/**
 * A channel sends requests to one replica, over connections that are kept warm. It speaks HTTP/1.1, because an apiserver closes an
 * HTTP/2 connection after each anonymous request.
 */
export class Channel {
  /** The last certificate that was verified. */
  certificate: ServedCertificate | undefined;
  /** While this count stays the same, all answers come from one process. */
  connectionsOpened = 0;
  /** Requests with a caller's token have connections of their own, which show no client certificate. */
  private readonly pools = new Map<TokenOwner, { readonly agent: Agent; readonly tls: Identity["tls"] | undefined }>();
  private readonly sockets = new Set<TLSSocket>();
  private readonly dials = new Set<AbortController>();
  private readonly pings = new Set<Socket>();
  private readonly idle = new WeakSet<TLSSocket>();

  constructor(
    readonly endpoint: Endpoint,
    private readonly options: ChannelOptions,
  ) {}

  /**
   * Resolves when the answer's headers arrive, or rejects with a TransportError. Without an identity there is no CA to
   * verify the server by, and there are no credentials to send it.
   */
  send(
    identity: Identity | undefined,
    { method, path, headers, body, signal, connectTimeoutMs, onConnect, onSent, onContinue }: ApiRequest,
  ): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
      const progress: RequestProgress = { connected: false, certificateRejected: false, reused: false };
      const outgoing = request({
        ...this.endpoint,
        // An apiserver goes by a client certificate before it looks at a token.
        agent: hasToken(headers)
          ? this.agentFor(identity?.anonymous ?? identity, "caller")
          : this.agentFor(identity, "kubeconfig"),
        method,
        path,
        signal,
        // Node keeps a request's own signal from its agent, which needs one in order to give up on a proxy.
        ...{ dialSignal: signal },
        headers: {
          accept: "application/json",
          "user-agent": `kubemoor/${VERSION}`,
          ...(!hasToken(headers) && identity?.headers),
          // A caller's own token wins: it may be acting for someone with fewer permissions.
          ...(identity?.token && { authorization: `Bearer ${identity.token}` }),
          ...headers,
          ...(body && { "content-length": body.length }),
          ...(onContinue && { expect: "100-continue" }),
        },
      });
      outgoing.once("socket", (socket: TLSSocket) => {
        this.idle.delete(socket);
        if (this.options.isBackground) socket.unref();
        if (outgoing.reusedSocket || identity?.proxy) {
          [progress.connected, progress.reused] = [true, outgoing.reusedSocket];
          if (!outgoing.reusedSocket) onConnect?.();
          return onSent?.();
        }
        const giveUp = (): void =>
          void outgoing.destroy(new Error(`no TCP connection within ${formatDuration(connectTimeoutMs ?? 0)}`));
        const connecting = connectTimeoutMs === undefined ? undefined : setTimeout(giveUp, connectTimeoutMs).unref();
        socket.once("close", () => clearTimeout(connecting));
        socket.once("connect", () => {
          clearTimeout(connecting);
          socket.setKeepAlive(true, KEEPALIVE_AFTER_MS);
          progress.connected = true;
          onConnect?.();
        });
        socket.once("secureConnect", () => onSent?.());
      });
      outgoing.on("error", (error) => {
        progress.certificateRejected =
          identity !== undefined && this.noteIfRefusal(error, outgoing.socket as TLSSocket | null);
        reject(new TransportError(error, progress));
      });
      outgoing.once("response", (response) => {
        // A request that was refused before its body was sent cannot be finished.
        if (!outgoing.writableEnded) response.once("end", () => outgoing.destroy());
        resolve(response);
      });
      outgoing.once("upgrade", (response, socket, head) => {
        socket.unshift(head);
        resolve(response);
      });
      if (onContinue) outgoing.once("continue", () => onContinue() && outgoing.end(body));
      else outgoing.end(body);
    });
  }

  /** Sends a request and reads its whole answer. It rejects with a TimeoutError if both take longer than `timeoutMs`. */
  exchange(
    identity: Identity | undefined,
    request: ApiRequest,
    { timeoutMs, maxBytes }: ExchangeLimits,
  ): Promise<TextResponse> {
    return withTimeout(timeoutMs, async (signal) => {
      const response = await this.send(identity, { ...request, signal });
      return { status: response.statusCode ?? 0, headers: response.headers, body: await readBody(response, maxBytes) };
    });
  }

  /** Makes a TLS handshake on a connection of its own, and ends that. It rejects only if it got no verdict on the certificate. */
  handshake(identity: Identity): Promise<void> {
    const target = { ...this.endpoint, ...this.tlsOptions(identity) };
    return withTimeout(HANDSHAKE_TIMEOUT_MS, async (signal) => {
      let socket: TLSSocket | undefined;
      try {
        socket = identity.proxy ? await identity.proxy.connect(target, signal) : connect(target).unref();
        socket.on("error", () => {});
        if (!identity.proxy) await once(socket, "secureConnect", { signal });
        // An apiserver logs a connection that is cut before its side of the handshake is done.
        await once(socket.resume().end(), "close", { signal });
      } catch (error) {
        if (!socket?.authorized && !this.noteIfRefusal(error, socket)) throw error;
      } finally {
        socket?.destroy();
      }
    });
  }

  /** Opens a TCP connection and ends it. The kernel accepts that for a frozen process too, but only a running one closes its side. */
  ping(timeoutMs: number, answered: () => void): void {
    const socket = connectTcp({ ...this.endpoint, timeout: timeoutMs }).unref();
    this.pings.add(socket);
    // A ping that fails has no answer, and the requests beside it report the cause.
    socket.on("error", () => {}).on("timeout", () => socket.destroy());
    socket.on("end", answered).on("close", () => this.pings.delete(socket));
    socket.resume().end();
  }

  /** Ends every connection, busy or idle. The channel stays usable. */
  disconnect(): void {
    for (const ping of this.pings) ping.destroy();
    for (const dial of this.dials) dial.abort();
    const sockets = [...this.sockets];
    this.sockets.clear();
    for (const socket of sockets) socket.destroy(new Error("kubemoor closed the connection"));
  }

  /** Requests in flight finish, and their connections are not used again. */
  retire(): void {
    for (const { agent } of this.pools.values()) agent.maxFreeSockets = 0;
    this.dropIdle();
  }

  dropIdle(): void {
    for (const socket of this.sockets) {
      if (this.idle.delete(socket)) socket.destroy();
    }
  }

  private track(socket: TLSSocket): TLSSocket {
    this.sockets.add(socket);
    this.connectionsOpened++;
    // Node writes headers as Latin-1, but for those of a request with Expect, which take the socket's default.
    socket.setDefaultEncoding("latin1");
    // A request reports its own errors, and an idle connection's need no report.
    socket.on("error", () => {});
    // A request that is aborted at once hands its connection to the pool before it has even been made.
    socket.on("free", () => (socket.bytesRead > 0 ? this.idle.add(socket) : socket.destroy()));
    socket.once("close", () => {
      if (this.sockets.delete(socket) && this.sockets.size === 0 && this.idle.has(socket)) this.options.onLost?.();
    });
    return socket;
  }

  private agentFor(identity: Identity | undefined, owner: TokenOwner): Agent {
    const pool = this.pools.get(owner);
    if (pool && pool.tls === identity?.tls) return pool.agent;
    if (pool) {
      this.retire();
      this.pools.clear();
    }
    const agent = new Agent({
      keepAlive: true,
      keepAliveMsecs: KEEPALIVE_AFTER_MS,
      maxFreeSockets: this.options.maxIdleConnections,
      ...this.tlsOptions(identity),
    });
    const proxy = identity?.proxy;
    const createConnection = (options: DialOptions, done: DialListener): TLSSocket | void =>
      proxy ? this.dialThrough(proxy, options, done) : this.track(connect(options));
    Object.assign(agent, { createConnection });
    this.pools.set(owner, { agent, tls: identity?.tls });
    return agent;
  }

  /** Unlike a direct connection, this one is handed over only once its handshake is done. */
  private dialThrough(proxy: ForwardProxy, options: DialOptions, done: DialListener): void {
    const scope = new AbortScope(options.dialSignal, AbortSignal.timeout(HANDSHAKE_TIMEOUT_MS));
    this.dials.add(scope);
    void proxy
      .connect({ ...options, ...this.endpoint }, scope.signal)
      .then((socket) => done(null, this.track(socket.setKeepAlive(true, KEEPALIVE_AFTER_MS))), done)
      .finally(() => {
        scope.release();
        this.dials.delete(scope);
      });
  }

  private tlsOptions(identity: Identity | undefined): ConnectionOptions {
    const dialled = this.options.dialledAs?.();
    return {
      secureContext: identity?.tls,
      rejectUnauthorized: identity !== undefined,
      servername:
        (dialled ? [dialled] : this.namesFor(identity)).find((name) => !isIP(name) && name !== "kubernetes") ?? "",
      checkServerIdentity: (_host, certificate) =>
        this.checkNames(this.namesFor(identity), certificate as DetailedPeerCertificate),
    };
  }

  private namesFor(identity: Identity | undefined): string[] {
    if (identity?.tlsServerName) return [identity.tlsServerName];
    const { knownAs, isHint } = this.options;
    const names = isHint?.() ? [identity?.serverHost] : [knownAs, identity?.serverHost, this.endpoint.host];
    return [...names.filter((name) => name !== undefined), "kubernetes"];
  }

  private checkNames(names: readonly string[], leaf: DetailedPeerCertificate): Error | undefined {
    const errors = names.map((name) => checkServerIdentity(name, leaf));
    if (!errors.includes(undefined)) return errors[0];
    this.certificate = readCertificate(leaf);
    this.options.onHandshake?.({ certificate: this.certificate });
    return undefined;
  }

  /** Returns whether `error` is our refusal of the replica's certificate. */
  private noteIfRefusal(error: unknown, socket: TLSSocket | null | undefined): boolean {
    const isRefusal = error instanceof UntrustedServerError || Boolean(socket?.authorizationError);
    if (isRefusal) this.options.onHandshake?.({ refusal: messageOf(error) });
    return isRefusal;
  }
}

function hasToken(headers: OutgoingHttpHeaders = {}): boolean {
  return Object.entries(headers).some(
    ([name, value]) => /^authorization$/i.test(name) && /^\s*bearer /i.test(String(value)),
  );
}
