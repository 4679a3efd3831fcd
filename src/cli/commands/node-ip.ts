import type { Command } from "commander";
import { ConfigError } from "../../base/errors.js";
import { MINUTE } from "../../base/time/clock.js";
import { parseDuration } from "../../base/time/duration.js";
import { readSettings } from "../../config/settings.js";
import { NODE_IP_CONFIG_KIND, NODE_IP_SETTINGS } from "../../node-ip/settings.js";
import { addFlags } from "../settings/flags.js";
import { type Format, outputOption, renderData, Waiting } from "../output.js";
import { renderCandidates, renderNodeIpExplanation } from "../render/node-ip.js";

/** Five minutes are longer than a DHCP client takes to give up, and than a kubelet takes to register. */
const DEFAULT_WAIT_MS = 5 * MINUTE;

type NodeIpFlags = {
  readonly explain?: boolean;
  readonly wait?: string | true;
  readonly forget?: boolean;
  readonly publish?: boolean;
  readonly output?: Format;
};

const EXAMPLES = `
Examples:
  kubemoor node-ip --server 10.0.0.11 --explain
  kubemoor node-ip --subnet '10.0.0.0/8,!10.0.2.0/24' --family ipv4,ipv6 --wait --to-env-file /run/kubemoor/node-ip.env
  kubemoor node-ip --server 10.0.0.11 --publish --wait --kubeconfig /etc/kubernetes/kubelet.conf`;

export function addNodeIpCommand(program: Command): void {
  const command = program.command("node-ip").description("print the value for the kubelet's --node-ip");
  addFlags(command, NODE_IP_SETTINGS);
  command
    .option("--explain", "list every address with why it won or lost, and what a kubelet would choose; change nothing")
    .option("--wait [duration]", "wait for an address, and with --publish for the Node (default: 5m)")
    .option("--forget", "drop the address that was saved for these flags, and choose again")
    .option("--publish", "write the choice to an annotation on this machine's Node, for kubemoor controller")
    .addOption(outputOption())
    .addHelpText("after", EXAMPLES)
    .action(runNodeIp);
}

async function runNodeIp(flags: NodeIpFlags): Promise<void> {
  const { values: settings } = await readSettings(NODE_IP_SETTINGS, NODE_IP_CONFIG_KIND, flags);
  const { explain, forget, publish, wait, output } = flags;
  if (explain && publish) throw new ConfigError("--explain changes nothing, so it cannot go with --publish");

  const { findNodeIp } = await import("../../node-ip/node-ip.js");
  const waiting = new Waiting();
  const report = await findNodeIp(settings, {
    explain,
    forget,
    publish,
    waitMs: wait === true ? DEFAULT_WAIT_MS : wait ? parseDuration(wait) : 0,
    onWaiting: (reason) => waiting.because(reason),
    onWarning: (message) => console.error(`warning: ${message}`),
  });
  // A script captures stdout as the address, so a failure goes to stderr.
  if (report.failure && !explain) throw new Error(`${report.failure}\n${renderCandidates(report).trimEnd()}`);
  process.stdout.write(
    output ? renderData(report, output) : explain ? renderNodeIpExplanation(report) : `${report.nodeIp}\n`,
  );
  process.exitCode = report.failure ? 1 : 0;
}
