// Gives `check`, `adopt` and `revert` the same view of a node.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Command } from "commander";
import { resolveSettings, type SettingSources } from "../../config/settings.js";
import { KUBERNETES_DIR } from "../../deploy/units.js";
import type { InspectionSettings } from "../../inspect/inspection.js";
import type { Access } from "../../kube/settings.js";
import { homeKubeconfig } from "../../kubeconfig/default-paths.js";
import { whyProxyIsUnused } from "../../kubeconfig/proxy.js";
import { PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { givenServers, openSession, readAccess } from "./access.js";
import { findDaemonsLeniently } from "./daemon-ports.js";
import { addCniFlag, CNI_CONF_DIR } from "./flags.js";
import { outputOption, warn } from "../output.js";

const ADMIN_CONF = `${KUBERNETES_DIR}/admin.conf`;

export type NodeFlags = { kubernetesDir?: string; cniConfDir?: string; kubeconfig?: string[] };

export function addNodeFolderFlags(command: Command, withCni: boolean = true): void {
  if (withCni) addCniFlag(command);
  command.option("--kubernetes-dir <dir>", "where this node's kubeconfigs are", KUBERNETES_DIR);
}

export async function readNodeSettings(flags: NodeFlags): Promise<InspectionSettings> {
  const { balancer, configError } = await findDaemonsLeniently(flags);
  return {
    balancer: balancer.values,
    configError,
    proxy: resolveSettings(PROXY_SETTINGS, "", { flags, env: process.env }).values,
    access: readAccess(flags),
    isKubeconfigGiven: Boolean(flags.kubeconfig || process.env.KUBECONFIG),
    givenReplicas: givenServers(flags),
    kubernetesDir: resolve(flags.kubernetesDir ?? KUBERNETES_DIR),
    cniConfDir: resolve(flags.cniConfDir ?? CNI_CONF_DIR),
    openSession: (access, context) => openSession(access, true, context),
  };
}

export function addProcedureFlags(
  command: Command,
  forceHelp: string = "go on although a check says that something may be cut off",
): void {
  command
    .option("--dry-run", "print the plan with diffs, and change nothing")
    .option("--force", forceHelp)
    .addOption(outputOption());
}

/** Root's shell often has KUBECONFIG set, but the question is what the kubelet can do. */
export async function readKubeletsSettings(
  command: "adopt" | "revert" | "maintain",
  flags: NodeFlags,
): Promise<InspectionSettings> {
  for (const warning of whyProxyIsUnused(process.env, command)) warn(warning);
  const settings = await readNodeSettings(flags);
  const access = {
    ...settings.access,
    kubeconfig: [resolve(settings.kubernetesDir, "kubelet.conf")],
    context: undefined,
  };
  return { ...settings, access, isKubeconfigGiven: false };
}

/** On a control-plane node, root need not have a kubeconfig of its own. */
export function readAdminAccess(command: "adopt" | "revert", flags: SettingSources["flags"]): Access {
  for (const warning of whyProxyIsUnused(process.env, command)) warn(warning);
  const access = readAccess(flags);
  const hasOwn = access.kubeconfig.length > 0 || process.env.KUBECONFIG || existsSync(homeKubeconfig());
  return hasOwn || !existsSync(ADMIN_CONF) ? access : { ...access, kubeconfig: [ADMIN_CONF] };
}
