import type { Command } from "commander";
import { ACCESS_SETTINGS } from "../../kube/settings.js";
import { whyProxyIsUnused } from "../../kubeconfig/proxy.js";
import { PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { addDaemonFlags, findDaemonsLeniently } from "../settings/daemon-ports.js";
import { addPlainFlags } from "../settings/flags.js";
import { addNodeFolderFlags, type NodeFlags, readNodeSettings } from "../settings/node.js";
import { type Format, outputOption, renderData, warn } from "../output.js";
import { renderChecks } from "../render/check.js";

const EXAMPLES = `
Examples, as root on a node:
  kubemoor check
  kubemoor check --server 10.0.0.11,10.0.0.12,10.0.0.13    # before the node has joined
  kubemoor check --bundle report.yaml

It uses the kubelet's kubeconfig unless given another, and changes nothing. It exits with 1 if a check fails.`;

export function addCheckCommand(program: Command): void {
  const command = program.command("check").description("say whether this node and its cluster are ready for kubemoor");
  // Here --admin-listen already says where the balancer is.
  const { server, context } = ACCESS_SETTINGS;
  const kubeconfig = {
    ...ACCESS_SETTINGS.kubeconfig,
    help: "the cluster's CA and credentials; without it, $KUBECONFIG or the kubelet's",
  };
  addPlainFlags(command, { server, kubeconfig, context, nodeName: PROXY_SETTINGS.nodeName });
  addDaemonFlags(command);
  addNodeFolderFlags(command);
  command
    .option("--bundle <file>", "also write status, settings, rules and recent logs to this file, for a bug report")
    .addOption(outputOption());

  command.addHelpText("after", EXAMPLES).action(async (flags: NodeFlags & { bundle?: string; output?: Format }) => {
    const { checkNode } = await import("../../check/run.js");
    for (const warning of whyProxyIsUnused(process.env, "check")) warn(warning);
    const report = await checkNode(await readNodeSettings(flags));
    process.stdout.write(flags.output ? renderData(report, flags.output) : renderChecks(report));
    process.exitCode = report.ok ? 0 : 1;
    if (flags.bundle === undefined) return;
    const { writeBundle } = await import("../../check/bundle.js");
    await writeBundle(flags.bundle, { report, ...(await findDaemonsLeniently(flags)) });
    console.error(
      `wrote ${flags.bundle}. It holds no credential, but it does hold addresses and the names of nodes and Services.`,
    );
  });
}
