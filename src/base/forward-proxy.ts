// Makes TLS connections through an HTTP or SOCKS proxy. The proxy sees only ciphertext.
import { EventEmitter, once } from "node:events";
import type { ClientRequest } from "node:http";
import { connect as connectTcp, type Socket } from "node:net";
import { connect, type ConnectionOptions, type TLSSocket } from "node:tls";
import { type Endpoint, formatEndpoint } from "./address.js";
import { messageOf } from "./errors.js";
import { AbortScope } from "./signals.js";

const SOCKS_PORT = 1080;

type TlsTarget = ConnectionOptions & Endpoint;

/** The server answered, with a certificate that is not trusted. */
export class UntrustedServerError extends Error {}

export class ForwardProxy {
  /** `origin` names the setting. */
  constructor(
    private readonly url: URL,
    private readonly origin: string,
  ) {}

  /** Describes the proxy without its URL's password. */
  get description(): string {
    return `the proxy ${this.url.host} from ${this.origin}`;
  }

  /** Resolves once the handshake is done. */
  async connect(target: TlsTarget, signal: AbortSignal): Promise<TLSSocket> {
    const tunnel = await this.openTunnel(target, signal);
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
