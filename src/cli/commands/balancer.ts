import type { Command } from "commander";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "../../balancer/settings.js";
import { readSettings } from "../../config/settings.js";
import { addDaemonCommand } from "../daemon-command.js";

const EXAMPLES = `
Examples:
  kubemoor balancer --server 10.0.0.11,10.0.0.12 --kubeconfig /etc/kubernetes/kubelet.conf
  kubemoor balancer --server api.example.com --service-ip 10.96.0.1
  kubemoor balancer --config /etc/kubemoor/balancer.yaml --print-config

Each flag is also a variable (--state-dir is KUBEMOOR_STATE_DIR) and a key of the config file (stateDir).
A flag wins over a variable, and a variable over the file.`;

export function addBalancerCommand(program: Command): void {
  const command = program.command("balancer").description("run this node's load balancer for the apiservers");
  addDaemonCommand(command.addHelpText("after", EXAMPLES), {
    table: BALANCER_SETTINGS,
    fileKind: BALANCER_CONFIG_KIND,
    read: (flags) => readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, flags),
    create: async (settings, log) => new (await import("../../balancer/balancer.js")).Balancer(settings, log),
  });
}
