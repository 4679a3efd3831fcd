// An apiserver would be the bottleneck, so data paths are measured against a plain web server.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Host } from "../lab/network/host.js";
import { nginxCommand } from "../lab/peers/load-balancers.js";
import type { LabProcess } from "../lab/process.js";

const LARGE_BYTES = 8 * 1024 * 1024;
const SMALL_BYTES = 500;

export interface Load {
  readonly requests: number;
  readonly requestsPerSecond: number;
}

/** Serves /large and /small on port 6443. Stop it with SIGTERM. */
export async function startWebServer(host: Host, parentDir: string): Promise<LabProcess> {
  const dir = join(parentDir, `web-${host.name}`);
  mkdirSync(dir);
  writeFileSync(join(dir, "large"), Buffer.alloc(LARGE_BYTES));
  const scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    .map((kind) => `${kind}_temp_path ${dir};`)
    .join(" ");
  writeFileSync(
    join(dir, "nginx.conf"),
    `events { worker_connections 4096; }
    http {
      access_log off; sendfile on; keepalive_requests 100000000; ${scratch}
      server { listen 6443 backlog=4096; root ${dir}; location = /small { return 200 "${"x".repeat(SMALL_BYTES)}"; } }
    }`,
  );
  const server = host.spawn(nginxCommand(join(dir, "nginx.conf")));
  await server.until("the web server to listen", () => host.run(["ss", "-Hltn", "sport = :6443"]));
  return server;
}

export async function wrk(
  host: Host,
  url: string,
  connections: number,
  seconds: number,
  ...flags: readonly string[]
): Promise<Load> {
  const output = await host.run(["wrk", "-t1", `-c${connections}`, `-d${seconds}s`, "--timeout", "10s", ...flags, url]);
  if (/Socket errors|Non-2xx/.test(output)) throw new Error(`wrk saw errors:\n${output}`);
  return {
    requests: Number(/(\d+) requests in/.exec(output)?.[1]),
    requestsPerSecond: Number(/Requests\/sec:\s+([\d.]+)/.exec(output)?.[1]),
  };
}

/** Resolves to the bytes a second. */
export async function download(host: Host, address: string, connections: number, seconds: number): Promise<number> {
  const script = fileURLToPath(new URL("download.js", import.meta.url));
  return Number(
    await host.run([process.execPath, script, ...address.split(":"), String(connections), String(seconds)]),
  );
}
