// Serves TCP NodePorts on loopback, which in-cluster image registries use. The kernel could do that only with the sysctl
// route_localnet, which exposes every loopback port to the node's neighbours (CVE-2020-8558). So this process relays them.
import { connect, createServer, type Socket } from "node:net";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import type { Family } from "../base/subnet.js";
import { SECOND } from "../base/time/clock.js";
import { Port } from "../daemon/port.js";
import type { Problems } from "../daemon/problems.js";
import { type Frontend, idOf } from "./routing/frontends.js";
import type { FrontendChange } from "./routing/ownership.js";

const LOOPBACK: Readonly<Record<Family, string>> = { 4: "127.0.0.1", 6: "::1" };
/** Image pulls need a few dozen. A flood must not take the descriptors that the watches and netlink need. */
const MAX_CONNECTIONS_PER_PORT = 512;

interface LoopbackListener {
  frontend: Frontend;
  readonly port: Port;
  /** Every client has the same address, so session affinity keeps them all on this backend. */
  affinity?: { readonly address: string; readonly until: number };
}

export class LoopbackNodePorts {
  private readonly listeners = new Map<string, LoopbackListener>();

  constructor(
    private readonly families: readonly Family[],
    private readonly problems: Problems,
  ) {}

  update(changes: readonly FrontendChange[]): void {
    for (const { before, after } of changes) {
      const frontend = after ?? before;
      if (frontend?.kind !== "NodePort" || frontend.servicePort.protocol !== "tcp") continue;
      if (!this.families.includes(frontend.family)) continue;
      const id = idOf(frontend);
      const listener = this.listeners.get(id);
      if (!after) {
        listener?.port.close();
        this.listeners.delete(id);
      } else if (listener) listener.frontend = after;
      else this.listeners.set(id, this.listen(after));
    }
  }

  private listen(frontend: Frontend): LoopbackListener {
    const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => relay(client, pick(listener)));
    server.maxConnections = MAX_CONNECTIONS_PER_PORT;
    const port = new Port(server, { host: LOOPBACK[frontend.family], port: frontend.port }, this.problems, {
      flag: `the NodePort of Service ${frontend.service.key}`,
      mayBeAbsent: true,
    });
    const listener: LoopbackListener = { frontend, port };
    void port.open();
    return listener;
  }
}

/** The client is the node itself, so it takes the inside route. */
function pick(listener: LoopbackListener): Endpoint | undefined {
  const { frontend, affinity } = listener;
  const { backends } = (frontend.insideRoute ?? frontend.route).choice;
  const now = performance.now();
  const kept =
    affinity && affinity.until > now ? backends.find((each) => formatEndpoint(each) === affinity.address) : undefined;
  const backend = kept ?? backends[Math.floor(Math.random() * backends.length)];
  const { affinitySeconds = 0 } = frontend.service;
  listener.affinity = backend && { address: formatEndpoint(backend), until: now + affinitySeconds * SECOND };
  return backend;
}

/** A failure on either side reaches the other as a reset, as it would through the kernel. */
function relay(client: Socket, backend: Endpoint | undefined): void {
  client.on("error", () => {});
  if (!backend) return void client.resetAndDestroy();
  const upstream = connect({ host: backend.host, port: backend.port, allowHalfOpen: true, noDelay: true });
  upstream.on("error", () => client.resetAndDestroy());
  client.on("error", () => (upstream.connecting ? upstream.destroy() : upstream.resetAndDestroy()));
  client.pipe(upstream).pipe(client);
}
