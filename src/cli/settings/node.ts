// Gives `check`, `adopt` and `revert` the same view of a node.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Command } from "commander";
import type { CheckSettings } from "../../check/inputs.js";
import type { SessionOpener } from "../../check/run.js";
import { resolveSettings, type SettingSources } from "../../config/settings.js";
import type { Access } from "../../kube/settings.js";
import { homeKubeconfig } from "../../kubeconfig/load.js";
import { whyProxyIsUnused } from "../../kubeconfig/proxy.js";
import type { NodeContext } from "../../migrate/node/context.js";
import type { Narrator } from "../../migrate/procedure.js";
import { PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { givenServers, openSession, readAccess } from "./access.js";
import { findDaemons } from "./daemon-ports.js";
import { addCniFlag } from "./flags.js";
import { warn } from "../output.js";

const ADMIN_CONF = "/etc/kubernetes/admin.conf";

export type NodeFlags = { kubernetesDir: string; cniConfDir: string; kubeconfig?: string[] };

export const openDirectSession: SessionOpener = (access, context) => openSession(access, true, context);

export function addNodeFolderFlags(command: Command): void {
  addCniFlag(command);
  command.option("--kubernetes-dir <dir>", "where this node's kubeconfigs are", "/etc/kubernetes");
}

export async function readCheckSettings(flags: NodeFlags): Promise<CheckSettings> {
  return {
    balancer: (await findDaemons(flags)).balancer.values,
    proxy: resolveSettings(PROXY_SETTINGS, "", { flags, env: process.env }).values,
    access: readAccess(flags),
    isKubeconfigGiven: Boolean(flags.kubeconfig || process.env.KUBECONFIG),
    givenReplicas: givenServers(flags),
    kubernetesDir: flags.kubernetesDir,
    cniConfDir: flags.cniConfDir,
  };
}

export function addProcedureFlags(command: Command): void {
  command
    .option("--dry-run", "print the plan with diffs, and change nothing")
    .option("--force", "go on although a check says that something may be cut off");
}

export async function withNode<T>(
  command: "adopt" | "revert",
  flags: NodeFlags,
  narrator: Narrator,
  work: (node: NodeContext) => Promise<T>,
): Promise<T> {
  const [{ withInputs }, { NodeContext }] = await Promise.all([
    import("../../check/run.js"),
    import("../../migrate/node/context.js"),
  ]);
  for (const warning of whyProxyIsUnused(process.env, command)) warn(warning);
  const settings = await readCheckSettings(flags);
  // Root's shell often has KUBECONFIG set, but the question is what the kubelet can do.
  const access = { ...settings.access, kubeconfig: [resolve(flags.kubernetesDir, "kubelet.conf")], context: undefined };
  const asKubelet = { ...settings, access, isKubeconfigGiven: false };
  return withInputs(asKubelet, openDirectSession, (inputs) =>
    work(new NodeContext(inputs, asKubelet, narrator, openDirectSession)),
  );
}

/** On a control-plane node, root need not have a kubeconfig of its own. */
export function readAdminAccess(command: "adopt" | "revert", flags: SettingSources["flags"]): Access {
  for (const warning of whyProxyIsUnused(process.env, command)) warn(warning);
  const access = readAccess(flags);
  const hasOwn = access.kubeconfig.length > 0 || process.env.KUBECONFIG || existsSync(homeKubeconfig());
  return hasOwn || !existsSync(ADMIN_CONF) ? access : { ...access, kubeconfig: [ADMIN_CONF] };
}
