import type { Command } from "commander";
import { MINUTE, SECOND } from "../../base/time/clock.js";
import type { ControllerSettings } from "../../controller/controller.js";
import { ACCESS_SETTINGS, MEMORY_SETTING } from "../access.js";
import { addDaemonCommand } from "../daemon-command.js";
import * as kinds from "../../config/kinds.js";
import { readSettings, type SettingsTable } from "../../config/settings.js";

const CONFIG_KIND = "ControllerConfiguration";
const CONTROLLER_PORT = 7449;

export const CONTROLLER_SETTINGS: SettingsTable<ControllerSettings> = {
  ...ACCESS_SETTINGS,
  stateDir: MEMORY_SETTING,
  allowedSubnets: {
    kind: kinds.subnets,
    default: "",
    help: "where a node's internal addresses must be; without it, anywhere",
  },
  replicaInterval: {
    kind: kinds.duration(SECOND, 60 * MINUTE),
    default: "15s",
    help: "the pause between two comparisons of the replicas",
  },
  leaseDuration: {
    kind: kinds.duration(2 * SECOND, 10 * MINUTE),
    default: "15s",
    help: "how long a dead leader holds the others up",
  },
  controllerListen: {
    kind: kinds.optionalListener(CONTROLLER_PORT),
    default: `127.0.0.1:${CONTROLLER_PORT}`,
    help: "the address of /healthz, /readyz and /metrics, or off",
  },
};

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
    fileKind: CONFIG_KIND,
    read: (flags) => readSettings(CONTROLLER_SETTINGS, CONFIG_KIND, flags),
    create: async (settings, log) => new (await import("../../controller/controller.js")).Controller(settings, log),
  });
}
