// Makes TLS connections through an HTTP or SOCKS proxy. The proxy sees only ciphertext.
import { EventEmitter, once } from "node:events";
import type { ClientRequest } from "node:http";
import { connect as connectTcp, type Socket } from "node:net";
import { connect, type ConnectionOptions, type TLSSocket } from "node:tls";
import { type Endpoint, formatEndpoint } from "./address.js";
import { messageOf } from "./errors.js";
import { AbortScope } from "./signals.js";
import { foregroundClock, sleep } from "./time/clock.js";

/** A proxy that works has usually answered by then, and a caller that never needed it hardly notices the wait. */
const HEAD_START_MS = 300;
const SOCKS_PORT = 1080;

type TlsTarget = ConnectionOptions & Endpoint;
type Path = "proxy" | "direct";

/** The server answered, with a certificate that is not trusted. */
export class UntrustedServerError extends Error {}

export class ForwardProxy {
  wasBypassed = false;
  /** This is the path that last worked to each address. */
  private readonly paths = new Map<string, Path>();

  /** `origin` names the setting. With `onBypass`, an address that the proxy does not lead to is also dialled directly. */
  constructor(
    private readonly url: URL,
    private readonly origin: string,
    private readonly onBypass?: (message: string) => void,
  ) {}

  /** It leaves out the URL's password. */
  get description(): string {
    return `the proxy ${this.url.host} from ${this.origin}`;
  }

  /** Resolves once the handshake is done. */
  async connect(target: TlsTarget, signal: AbortSignal): Promise<TLSSocket> {
    const address = formatEndpoint(target);
    const known = this.onBypass ? this.paths.get(address) : "proxy";
    try {
      return await (known ? this.handshake(known, target, signal) : this.race(target, signal));
    } catch (error) {
      this.paths.delete(address);
      throw error;
    }
  }

  private async race(target: TlsTarget, signal: AbortSignal): Promise<TLSSocket> {
    const scopes = { proxy: new AbortScope(signal), direct: new AbortScope(signal) };
    const attempt = async (path: Path): Promise<{ path: Path; socket: TLSSocket }> => ({
      path,
      socket: await this.handshake(path, target, scopes[path].signal),
    });
    const proxied = attempt("proxy");
    const failed = proxied.then(
      () => new Promise(() => {}),
      () => {},
    );
    const direct = Promise.race([failed, sleep(foregroundClock, HEAD_START_MS, scopes.direct.signal)]).then(() =>
      attempt("direct"),
    );
    try {
      // If both fail, the proxy's error is the one that the user can act on.
      const { path, socket } = await Promise.any([proxied, direct]).catch(() => proxied);
      scopes[path === "proxy" ? "direct" : "proxy"].abort();
      // The other path may have finished in the same moment. If it has failed, nobody needs to know.
      (path === "proxy" ? direct : proxied).then(
        (loser) => loser.socket.destroy(),
        () => {},
      );
      this.paths.set(formatEndpoint(target), path);
      this.wasBypassed ||= path === "direct";
      if (path === "direct")
        this.onBypass?.(
          `${this.description} did not lead to ${formatEndpoint(target)} in time, so it is dialled directly; NO_PROXY skips the wait`,
        );
      return socket;
    } finally {
      for (const scope of Object.values(scopes)) scope.release();
    }
  }

  private async handshake(path: Path, target: TlsTarget, signal: AbortSignal): Promise<TLSSocket> {
    const tunnel = path === "proxy" ? await this.openTunnel(target, signal) : undefined;
    const socket = connect({ ...target, socket: tunnel }).on("error", () => {});
    try {
      await once(socket, "secureConnect", { signal });
      return socket;
    } catch (error) {
      socket.destroy();
      throw socket.authorizationError ? new UntrustedServerError(messageOf(error)) : error;
    }
  }

  /** The libraries are loaded only now, since few programs need them. */
  private async openTunnel({ host, port, secureContext }: TlsTarget, outer: AbortSignal): Promise<Socket> {
    // A socket keeps its signal for life, so it gets one that stops following the caller's once the tunnel is open.
    const scope = new AbortScope(outer);
    const { signal } = scope;
    const { protocol, hostname, username, password } = this.url;
    try {
      if (protocol.startsWith("socks")) {
        const { SocksClient } = await import("socks");
        const proxy = { host: hostname.replace(/^\[|\]$/g, ""), port: Number(this.url.port) || SOCKS_PORT };
        const login = { userId: decodeURIComponent(username), password: decodeURIComponent(password) };
        const existing = connectTcp({ ...proxy, signal });
        await once(existing, "connect");
        const options = { proxy: { ...proxy, ...login, type: 5 }, destination: { host, port } } as const;
        return (await SocksClient.createConnection({ ...options, command: "connect", existing_socket: existing }))
          .socket;
      }
      const { HttpsProxyAgent } = await import("https-proxy-agent");
      // The agent reports the proxy's answer to the request that it serves, and needs nothing else of it.
      let status = 0;
      const request = new EventEmitter().on("proxyConnect", ({ statusCode }) => (status = statusCode));
      // As in client-go, an HTTPS proxy's own certificate is verified with the server's CA.
      const agent = new HttpsProxyAgent(this.url, { signal, secureContext });
      const socket = await agent.connect(request as ClientRequest, { host, port, secureEndpoint: false });
      if (status !== 200) throw new Error(`it answered ${status}`);
      return socket;
    } catch (error) {
      throw new Error(
        `${this.description} did not connect to ${formatEndpoint({ host, port })}: ${signal.aborted ? "it did not answer in time" : messageOf(error)}`,
      );
    } finally {
      scope.release();
    }
  }
}
