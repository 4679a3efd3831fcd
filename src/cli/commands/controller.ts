import type { Command } from "commander";
import { readSettings } from "../../config/settings.js";
import { CONTROLLER_CONFIG_KIND, CONTROLLER_SETTINGS } from "../../controller/settings.js";
import { addDaemonCommand } from "../daemon-command.js";

const EXAMPLES = `
Example:
  kubemoor controller --server 10.0.0.11,10.0.0.12 --allowed-subnets 10.0.0.0/24

With --server, or a kubeconfig that names an apiserver, it needs no pod network and no ClusterIP.`;

export function addControllerCommand(program: Command): void {
  const command = program
    .command("controller")
    .description("initialise Nodes that have no cloud, and publish whether the apiservers agree");
  addDaemonCommand(command.addHelpText("after", EXAMPLES), {
    table: CONTROLLER_SETTINGS,
    fileKind: CONTROLLER_CONFIG_KIND,
    read: (flags) => readSettings(CONTROLLER_SETTINGS, CONTROLLER_CONFIG_KIND, flags),
    create: async (settings, log) => new (await import("../../controller/controller.js")).Controller(settings, log),
  });
}
