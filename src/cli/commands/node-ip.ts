import type { Command } from "commander";
import { NODE_IP_SETTINGS } from "../../node-ip/settings.js";
import { addFlags } from "../flags.js";
import { outputOption } from "../output.js";

const EXAMPLES = `
Examples:
  kubemoor node-ip --server 10.0.0.11 --explain
  kubemoor node-ip --subnet '10.0.0.0/8,!10.0.2.0/24' --family ipv4,ipv6 --wait --env-file /run/kubemoor/node-ip.env
  kubemoor node-ip --server 10.0.0.11 --publish --wait --kubeconfig /etc/kubernetes/kubelet.conf`;

export function addNodeIpCommand(program: Command): void {
  const command = program.command("node-ip").description("print the value for the kubelet's --node-ip");
  addFlags(command, NODE_IP_SETTINGS);
  command
    .option("--explain", "list every address with why it won or lost, and what a kubelet would choose; change nothing")
    .option("--wait [duration]", "wait for an address, and with --publish for the Node (default: 5m)")
    .option("--forget", "choose afresh, whatever was chosen before")
    .option("--publish", "put the choice on this machine's Node, for the controller")
    .addOption(outputOption())
    .addHelpText("after", EXAMPLES)
    .action(async (flags) => (await import("../node-ip-run.js")).runNodeIp(flags));
}
