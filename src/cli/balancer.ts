import type { Command } from "commander";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "./balancer-settings.js";
import { addFlags, readSettings, renderSettings } from "./settings.js";

const EXAMPLES = `
Examples:
  kubemoor balancer --server 10.0.0.11,10.0.0.12 --kubeconfig /etc/kubernetes/kubelet.conf
  kubemoor balancer --server api.example.com --service-ip 10.96.0.1
  kubemoor balancer --config /etc/kubemoor/balancer.yaml --print-config

Each flag is also a variable (--state-dir is KUBEMOOR_STATE_DIR) and a key of the config file (stateDir).
A flag wins over a variable, and a variable over the file.`;

export function addBalancerCommand(program: Command): void {
  const command = program.command("balancer").description("run this node's door to the apiservers");
  addFlags(command, BALANCER_SETTINGS);
  command
    .option("--print-config", "print each setting and where it came from, and exit")
    .addHelpText("after", EXAMPLES);

  command.action(async (flags: Record<string, unknown>) => {
    const settings = await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, flags);
    const stray = settings.strayVariables.map((name) => `${name} is not a setting of the balancer, and has no effect`);
    if (flags.printConfig) {
      for (const warning of stray) console.error(`warning: ${warning}`);
      return void process.stdout.write(renderSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, settings));
    }
    // Loaded only now, so that the other commands start quickly.
    const [{ Balancer }, { createLog, runDaemon }] = await Promise.all([
      import("../balancer/balancer.js"),
      import("./daemon.js"),
    ]);
    const log = createLog();
    for (const warning of stray) log.warn({}, warning);
    await runDaemon(new Balancer(settings.values, log), log);
  });
}
