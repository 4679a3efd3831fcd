import type { Command } from "commander";
import type { CheckSettings } from "../../check/inputs.js";
import { resolveSettings } from "../../config/settings.js";
import { ACCESS_SETTINGS } from "../../kube/settings.js";
import { whyProxyIsUnused } from "../../kubeconfig/proxy.js";
import { PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { givenServers, openSession, readAccess } from "../access.js";
import { addDaemonFlags, findDaemons } from "../daemon-ports.js";
import { addCniFlag, addPlainFlags } from "../flags.js";
import { type Format, outputOption, renderData, warn } from "../output.js";
import { renderChecks } from "../render/check.js";

const EXAMPLES = `
Example, as root on a node:
  kubemoor check

It uses the kubelet's kubeconfig unless given another, and changes nothing. It exits with 1 if a check fails.`;

type CheckFlags = { kubernetesDir: string; cniConfDir: string; kubeconfig?: string[]; output?: Format };

export function addCheckCommand(program: Command): void {
  const command = program.command("check").description("say whether this node and its cluster are ready for kubemoor");
  // Here --admin-listen already says where the balancer is.
  const { server, kubeconfig, context } = ACCESS_SETTINGS;
  addPlainFlags(command, { server, kubeconfig, context, nodeName: PROXY_SETTINGS.nodeName });
  addDaemonFlags(command);
  addCniFlag(command);
  command
    .option("--kubernetes-dir <dir>", "where this node's kubeconfigs are", "/etc/kubernetes")
    .addOption(outputOption());

  command.addHelpText("after", EXAMPLES).action(async (flags: CheckFlags) => {
    const { checkNode } = await import("../../check/run.js");
    const settings: CheckSettings = {
      balancer: (await findDaemons(flags)).balancer.values,
      proxy: resolveSettings(PROXY_SETTINGS, "", { flags, env: process.env }).values,
      access: readAccess(flags),
      isKubeconfigGiven: Boolean(flags.kubeconfig || process.env.KUBECONFIG),
      givenReplicas: givenServers(flags),
      kubernetesDir: flags.kubernetesDir,
      cniConfDir: flags.cniConfDir,
    };
    for (const warning of whyProxyIsUnused(process.env, "check")) warn(warning);
    const report = await checkNode(settings, (access) => openSession(access, true));
    process.stdout.write(flags.output ? renderData(report, flags.output) : renderChecks(report));
    process.exitCode = report.ok ? 0 : 1;
  });
}
