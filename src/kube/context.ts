// Where a program's configuration comes from, by kubectl's and pods' conventions.
import { join } from "node:path";
import { type Endpoint, parseEndpoint, parseServer, splitList } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { type Context, homeKubeconfig, loadContext, splitKubeconfigPaths } from "../kubeconfig/load.js";
import { MAX_REPLICAS } from "../apiservers/discovery/membership.js";
import type { ConnectOptions } from "../client/types.js";

const SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount";
/** Node's timers fire at once for anything longer. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export async function findContext({ kubeconfig, context: name }: ConnectOptions): Promise<Context> {
  const given = [kubeconfig ?? []].flat();
  const fromEnv = splitKubeconfigPaths(process.env.KUBECONFIG ?? "");
  const paths = [given, fromEnv].find((each) => each.length > 0) ?? [homeKubeconfig()];
  const context = await loadContext(paths, name).catch((error: unknown) => {
    if (!(error instanceof MissingFileError) || given.length > 0 || name !== undefined) throw error;
    return inClusterContext(error);
  });
  if (context.unsupported.length > 0) throw new ConfigError(context.unsupported.join("; "));
  return context;
}

function inClusterContext(noFile: Error): Context {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  if (!host || !port)
    throw new MissingFileError(`${noFile.message}, and this is not a pod: set KUBECONFIG, or pass kubeconfig`);
  return {
    server: parseEndpoint(host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`, Number(port)),
    servers: [],
    ca: { file: join(SERVICE_ACCOUNT_DIR, "ca.crt") },
    token: { file: join(SERVICE_ACCOUNT_DIR, "token") },
    unsupported: [],
  };
}

export function parseServers(servers: ConnectOptions["servers"]): Endpoint[] {
  const all = [servers ?? []].flat().flatMap(splitList);
  if (all.length > MAX_REPLICAS) throw new ConfigError(`${all.length} servers are over the limit of ${MAX_REPLICAS}`);
  return all.map((server) => parseServer(server));
}

export function checkedTimeout(name: string, ms: number): number {
  if (ms > 0) return Math.min(ms, MAX_TIMEOUT_MS);
  throw new RangeError(`${name} must be a number of milliseconds above 0, not ${ms}`);
}
