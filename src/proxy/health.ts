// The health endpoints that load balancers and kubelets probe. They answer as kube-proxy's do.
import type { Endpoint } from "../base/address.js";
import { type Family, familyOf } from "../base/subnet.js";
import { MINUTE } from "../base/time/clock.js";
import { type AdminPage, type AdminRoutes, createAdminServer } from "../daemon/admin-server.js";
import { Port } from "../daemon/port.js";
import type { Problems } from "../daemon/problems.js";
import type { Frontend } from "./routing/frontends.js";
import type { FrontendChange } from "./routing/ownership.js";

/** As in kube-proxy, a change that has waited this long for the kernel makes the proxy unhealthy. */
const UNHEALTHY_AFTER_MS = MINUTE;
/** kube-proxy holds these ports until it stops, and we must bind them before a load balancer's probe fails. */
const TAKE_OVER_RETRY_MS = 200;
/** Cloud load balancers probe from dozens of addresses at once. */
const MAX_PROBE_CONNECTIONS = 256;

export function kubeProxyPort(
  endpoint: Endpoint,
  routes: AdminRoutes,
  flag: string,
  problems: Problems,
  onOpen?: () => void,
): Port {
  const ifInUse = `if that is kube-proxy, the port is taken over when it stops, and otherwise ${flag} sets the address`;
  const options = { flag, ifInUse, bothFamilies: true, retryMs: TAKE_OVER_RETRY_MS, onOpen };
  // HAProxy checks with OPTIONS unless told otherwise.
  const server = createAdminServer(routes, { maxConnections: MAX_PROBE_CONNECTIONS, takesAnyMethod: true });
  return new Port(server, endpoint, problems, options);
}

export interface SyncProgress {
  /** The oldest change that the kernel lacks arrived at this time, in milliseconds since 1970. */
  readonly waitingSince: number | undefined;
  readonly lastSyncAt: number | undefined;
}

export function isHealthy({ waitingSince }: SyncProgress, now: number): boolean {
  return waitingSince === undefined || now - waitingSince < UNHEALTHY_AFTER_MS;
}

/** Renders /livez, or /healthz if `nodeEligible` is given. */
export function healthPage(
  progress: SyncProgress,
  families: readonly Family[],
  now: number,
  nodeEligible?: boolean,
): AdminPage {
  const healthy = isHealthy(progress, now);
  const each = { lastUpdated: new Date(healthy ? now : (progress.lastSyncAt ?? 0)), healthy };
  const status = Object.fromEntries(families.map((family) => [`IPv${family}`, each]));
  return jsonPage(healthy && nodeEligible !== false, { ...each, currentTime: new Date(now), nodeEligible, status });
}

function jsonPage(isOk: boolean, content: object, headers?: AdminPage["headers"]): AdminPage {
  return {
    status: isOk ? 200 : 503,
    type: "application/json",
    headers: { "X-Content-Type-Options": "nosniff", ...headers },
    body: JSON.stringify(content),
  };
}

/** Serves each Service's healthCheckNodePort, which tells its load balancer whether this node has a ready endpoint. */
export class HealthCheckPorts {
  /** `planned` maps each healthCheckNodePort to the ClusterIP frontends of its Service. */
  private readonly planned = new Map<number, ReadonlySet<Frontend>>();
  /** `synced` is `planned` as of the last sync, since a load balancer must not learn of an endpoint before the kernel does. */
  private readonly synced = new Map<number, readonly Frontend[]>();
  private readonly open = new Map<string, Port>();

  constructor(
    private readonly nodeName: string,
    private readonly isProxyHealthy: () => boolean,
    private readonly problems: Problems,
  ) {}

  update(changes: readonly FrontendChange[]): void {
    const edit = (frontend: Frontend | undefined, action: "add" | "delete"): void => {
      const port = frontend?.kind === "ClusterIP" && frontend.service.healthCheckPort;
      if (!frontend || !port) return;
      const frontends = new Set(this.planned.get(port));
      frontends[action](frontend);
      if (frontends.size > 0) this.planned.set(port, frontends);
      else this.planned.delete(port);
    };
    for (const { before, after } of changes) {
      edit(before, "delete");
      edit(after, "add");
    }
  }

  /** Call it once the kernel holds this family's changes. `findHosts` gives the addresses to listen on. */
  publish(family: Family, findHosts: () => readonly string[]): void {
    for (const port of new Set([...this.synced.keys(), ...this.planned.keys()])) {
      const frontends = [
        ...[...(this.planned.get(port) ?? [])].filter((each) => each.family === family),
        ...(this.synced.get(port) ?? []).filter((each) => each.family !== family),
      ];
      if (frontends.length > 0) this.synced.set(port, frontends);
      else this.synced.delete(port);
    }
    const hosts = this.synced.size > 0 ? findHosts() : [];
    const wanted = new Map(
      [...this.synced.keys()].flatMap((port) => hosts.map((host) => [`${host} ${port}`, { host, port }])),
    );
    for (const [id, port] of this.open) if (!wanted.has(id) && this.open.delete(id)) port.close();
    for (const [id, endpoint] of wanted) {
      if (this.open.has(id)) continue;
      const routes = { "*": () => this.page(endpoint.port) };
      const port = kubeProxyPort(endpoint, routes, "a Service's healthCheckNodePort", this.problems);
      this.open.set(id, port);
      void port.open();
    }
  }

  private page(port: number): AdminPage {
    const frontends = this.synced.get(port) ?? [];
    const { namespace, name } = frontends[0]?.service.metadata ?? {};
    const local = frontends.flatMap(({ backends }) =>
      backends.filter(({ ready, node }) => ready && node === this.nodeName),
    );
    // A dual-stack pod is one endpoint.
    const countIn = (family: Family): number =>
      new Set(local.filter(({ host }) => familyOf(host) === family).map(({ host }) => host)).size;
    const [localEndpoints, serviceProxyHealthy] = [Math.max(countIn(4), countIn(6)), this.isProxyHealthy()];
    return jsonPage(
      localEndpoints > 0 && serviceProxyHealthy,
      { service: { namespace, name }, localEndpoints, serviceProxyHealthy },
      { "X-Load-Balancing-Endpoint-Weight": localEndpoints },
    );
  }
}
