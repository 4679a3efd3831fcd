// Where a program's configuration comes from, by kubectl's and pods' conventions.
import { join } from "node:path";
import { parseEndpoint } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { defaultKubeconfigs } from "./default-paths.js";
import { type Context, loadContext } from "./load.js";

const SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount";

/** With no `given` paths it looks where kubectl does, and then for a pod's service account. `remedy` is for when there is neither. */
export async function findContext(
  given: readonly string[],
  name: string | undefined,
  remedy: string,
): Promise<Context> {
  const paths = given.length > 0 ? given : defaultKubeconfigs();
  const context = await loadContext(paths, name).catch((error: unknown) => {
    if (!(error instanceof MissingFileError) || given.length > 0 || name !== undefined) throw error;
    return inClusterContext(error, remedy);
  });
  if (context.unsupported.length > 0) throw new ConfigError(context.unsupported.join("; "));
  return context;
}

function inClusterContext(noFile: Error, remedy: string): Context {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = process.env;
  if (!host || !port) throw new MissingFileError(`${noFile.message}; ${remedy}`);
  return {
    server: parseEndpoint(host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`, Number(port)),
    servers: [],
    ca: { file: join(SERVICE_ACCOUNT_DIR, "ca.crt") },
    token: { file: join(SERVICE_ACCOUNT_DIR, "token") },
    unsupported: [],
  };
}
