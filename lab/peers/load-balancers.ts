// Starts the load balancers that operators run today, set up as Kubespray does and as an expert would.
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";

export const PEERS = ["nginx", "HAProxy", "HAProxy, tuned"] as const;
export type PeerName = (typeof PEERS)[number];

export interface Peer {
  readonly address: string;
  readonly process: LabProcess;
}

const HAPROXY_CHECKS = {
  HAProxy: { path: "/healthz", connect: "30s", server: "inter 15s downinter 15s fall 2 rise 2" },
  "HAProxy, tuned": {
    path: "/readyz",
    connect: "1s",
    server: "inter 1s fastinter 500ms fall 2 rise 2 on-marked-down shutdown-sessions",
  },
};

let peersStarted = 0;

export interface PeerOptions {
  readonly servers: readonly string[];
  /** It listens here. The default is a new port on loopback. */
  readonly address?: string;
  /** Leaves the health checks out, for a backend that is not an apiserver. */
  readonly unchecked?: boolean;
  writeFile(name: string, content: string): string;
}

export async function startPeer(name: PeerName, host: Host, options: PeerOptions): Promise<Peer> {
  const address = options.address ?? `127.0.0.1:${8400 + peersStarted++}`;
  const process =
    name === "nginx"
      ? host.spawn(nginxCommand(options.writeFile("nginx.conf", nginxConfig(address, options.servers))))
      : host.spawn(["haproxy", "-db", "-f", options.writeFile("haproxy.cfg", haproxyConfig(name, address, options))]);
  await process.until(`${name} to listen`, () => host.run(["ss", "-Hltn", `src ${address}`]));
  return { address, process };
}

/** SIGKILL would orphan nginx's workers, so stop it with SIGTERM. */
export function nginxCommand(config: string): string[] {
  return ["nginx", "-e", "stderr", "-c", config, "-g", `daemon off; user root; pid ${config}.pid;`];
}

function nginxConfig(address: string, servers: readonly string[]): string {
  return `load_module /usr/lib/nginx/modules/ngx_stream_module.so;
    worker_processes 2;
    events { worker_connections 4096; }
    stream {
      upstream apiservers { least_conn; ${servers.map((server) => `server ${server};`).join(" ")} }
      server { listen ${address}; proxy_pass apiservers; proxy_timeout 10m; proxy_connect_timeout 1s; }
    }`;
}

function haproxyConfig(
  name: keyof typeof HAPROXY_CHECKS,
  address: string,
  { servers, unchecked }: PeerOptions,
): string {
  const { path, connect, server } = HAPROXY_CHECKS[name];
  const check = unchecked ? "" : `check check-ssl verify none ${server}`;
  return `global
    maxconn 4000
  listen apiservers
    bind ${address}
    mode tcp
    balance leastconn
    option redispatch
    option httpchk GET ${path}
    timeout connect ${connect}
    timeout client 15m
    timeout server 15m
    ${servers.map((each, index) => `server cp-${index} ${each} ${check}`).join("\n    ")}\n`;
}
