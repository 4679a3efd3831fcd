// Finds the admin ports of this node's daemons, for the commands that read their status.
import { existsSync } from "node:fs";
import type { Command } from "commander";
import {
  BALANCER_CONFIG_KIND,
  BALANCER_SETTINGS,
  type BalancerSettings,
  NODE_CONFIG_PATH,
} from "../../balancer/settings.js";
import type { Endpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import {
  envName,
  readSettings,
  type ResolvedSettings,
  resolveSettings,
  type SettingSources,
} from "../../config/settings.js";
import { PROXY_CONFIG_KIND, PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { addFlags } from "./flags.js";

export const PROXY_PORT = { proxyAdminListen: PROXY_SETTINGS.proxyAdminListen };

export function addDaemonFlags(command: Command): void {
  addFlags(command, { ...BALANCER_SETTINGS, ...PROXY_PORT }, ["adminListen", "proxyAdminListen"]);
}

/** `--config` is the balancer's file. Its default is the one that the units use. */
export async function findDaemons(
  flags: SettingSources["flags"],
): Promise<{ balancer: ResolvedSettings<BalancerSettings>; proxyAdmin: Endpoint | undefined }> {
  const config = process.env[envName("config")] || (existsSync(NODE_CONFIG_PATH) ? NODE_CONFIG_PATH : undefined);
  return {
    balancer: await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, { config, ...flags }),
    proxyAdmin: findProxyAdmin(flags),
  };
}

/** A check must report a config file that is broken, and a revert must get past it. */
export async function findDaemonsLeniently(
  flags: SettingSources["flags"],
): Promise<Awaited<ReturnType<typeof findDaemons>> & { configError?: string }> {
  try {
    return await findDaemons(flags);
  } catch (error) {
    if (!(error instanceof ConfigError) || "config" in flags) throw error;
    // A flag or a variable that is wrong fails here too.
    const balancer = resolveSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, { flags, env: process.env });
    return { balancer, proxyAdmin: findProxyAdmin(flags), configError: error.message };
  }
}

export function findProxyAdmin(flags: SettingSources["flags"]): Endpoint | undefined {
  return resolveSettings(PROXY_PORT, PROXY_CONFIG_KIND, { flags, env: process.env }).values.proxyAdminListen;
}
