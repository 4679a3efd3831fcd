import { isatty } from "node:tty";
import * as z from "zod";
import { formatEndpoint } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { MINUTE } from "../base/time/clock.js";
import { runUserProgram } from "../kernel/user-program.js";
import type { Context } from "./load.js";
import type { ExecFields } from "./schema.js";

/** Two minutes are long enough for a person to log in through a browser. */
const PLUGIN_TIMEOUT_MS = 2 * MINUTE;

const execCredential = z.object({
  apiVersion: z.string(),
  status: z.object({
    token: z.string().nullish(),
    clientCertificateData: z.string().nullish(),
    clientKeyData: z.string().nullish(),
    expirationTimestamp: z.string().nullish(),
  }),
});

/** The plugin ran and failed, as it will while its identity provider is out of reach. */
export class PluginFailure extends ConfigError {}

export interface PluginCredential {
  readonly token?: string;
  readonly cert?: string;
  readonly key?: string;
  /** The expiry is in milliseconds since 1970. Without an expirationTimestamp, the credential lasts until a server rejects it. */
  readonly expiresAt: number;
}

export type ExecPlugin = Pick<ExecFields, "apiVersion" | "command" | "args"> & Partial<ExecFields>;

/** A plugin that sets provideClusterInfo is told this. */
export interface ExecCluster {
  readonly server: string;
  readonly "tls-server-name"?: string | undefined;
  readonly "certificate-authority-data"?: string | undefined;
  readonly "proxy-url"?: string | undefined;
  readonly config?: unknown;
}

export function execClusterOf(context: Context, ca: string | undefined): ExecCluster {
  return {
    server: `https://${formatEndpoint(context.server)}`,
    "tls-server-name": context.tlsServerName,
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    "proxy-url": context.proxyUrl,
    config: context.exec?.clusterConfig,
  };
}

export async function runPlugin(
  plugin: ExecPlugin,
  cluster: ExecCluster | undefined,
  signal: AbortSignal,
): Promise<PluginCredential> {
  const isInteractive = plugin.interactiveMode !== "Never" && isatty(0);
  const spec = { interactive: isInteractive, cluster: plugin.provideClusterInfo ? cluster : undefined };
  const env = {
    ...process.env,
    ...Object.fromEntries((plugin.env ?? []).map(({ name, value = "" }) => [name, value])),
    KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion: plugin.apiVersion, kind: "ExecCredential", spec }),
  };
  const refuse = (why: string): never => {
    throw new ConfigError(`the exec plugin ${plugin.command} ${why}`);
  };

  if (plugin.interactiveMode === "Always" && !isInteractive)
    refuse("has interactiveMode Always, and there is no terminal");
  const result = await runUserProgram(plugin.command, plugin.args, {
    env,
    signal,
    isInteractive,
    timeoutMs: PLUGIN_TIMEOUT_MS,
  });
  if (result.outcome === "not-installed") return refuse(`is not installed. ${plugin.installHint ?? ""}`.trim());
  if (result.outcome === "failed")
    throw new PluginFailure(`the exec plugin ${plugin.command} failed (${result.cause})`);

  const { apiVersion, status } = parseOutput(result.stdout) ?? refuse("did not print an ExecCredential");
  if (apiVersion !== plugin.apiVersion)
    refuse(`answered with ${apiVersion}, but the kubeconfig asks for ${plugin.apiVersion}`);
  if (!status.token && !(status.clientCertificateData && status.clientKeyData)) {
    refuse("gave neither a token nor a certificate with its key");
  }
  return {
    token: status.token || undefined,
    cert: status.clientCertificateData || undefined,
    key: status.clientKeyData || undefined,
    expiresAt: Date.parse(status.expirationTimestamp ?? "") || Infinity,
  };
}

function parseOutput(stdout: string): z.output<typeof execCredential> | undefined {
  try {
    return execCredential.parse(JSON.parse(stdout));
  } catch {
    return undefined;
  }
}
