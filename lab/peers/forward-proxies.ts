// Small proxies that record where they were asked to go: HTTP CONNECT, SOCKS5, and a router that chooses by SNI.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { pipeline } from "node:stream";
import { createServer as createTlsServer } from "node:tls";
import { type Endpoint, formatEndpoint, parseEndpoint } from "../../src/base/address.js";

/** It reads a client's greeting, and resolves to where the client wants to go, or to undefined to refuse it. */
type Handshake = (client: Socket, next: () => Promise<Buffer>) => Promise<Endpoint | undefined>;

export const httpConnect =
  (login: string): Handshake =>
  async (client, next) => {
    const request = String(await next());
    if (!request.includes(Buffer.from(login).toString("base64")))
      return void client.write("HTTP/1.1 407 Login\r\n\r\n");
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    return parseEndpoint(request.split(" ")[1] ?? "", 443);
  };

export const socks5: Handshake = async (client, next) => {
  await next();
  client.write(Buffer.from([5, 0]));
  const request = await next();
  client.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
  const host = request[3] === 1 ? request.subarray(4, 8).join(".") : String(request.subarray(5, -2));
  return { host, port: request.readUInt16BE(request.length - 2) };
};

export const bySni =
  (name: string): Handshake =>
  async (client, next) => {
    const hello = await next();
    client.unshift(hello);
    return hello.includes(name) ? { host: name, port: 6443 } : undefined;
  };

export interface LabForwardProxy {
  readonly address: string;
  readonly targets: string[];
  close(): void;
}

/** It listens on the hub. `names` are DNS names that only the proxy can resolve. */
export async function startForwardProxy(
  host: string,
  handshake: Handshake,
  names: Readonly<Record<string, string>>,
  certificate?: { readonly cert: string; readonly key: string },
): Promise<LabForwardProxy> {
  const targets: string[] = [];
  const serve = async (client: Socket): Promise<void> => {
    client.on("error", () => {});
    const next = (): Promise<Buffer> =>
      new Promise((resolve) => client.once("data", (data) => (client.pause(), resolve(data))).resume());
    const target = await handshake(client, next);
    if (!target) return void client.end();
    targets.push(formatEndpoint(target));
    pipeline(client, connect({ ...target, host: names[target.host] ?? target.host }), client, () => {});
  };
  const server = certificate ? createTlsServer(certificate, serve) : createServer(serve);
  await once(server.listen(0, host), "listening");
  return { address: `${host}:${(server.address() as AddressInfo).port}`, targets, close: () => void server.close() };
}
