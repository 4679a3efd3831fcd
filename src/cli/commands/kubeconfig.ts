import type { Command } from "commander";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "../../balancer/settings.js";
import { formatEndpoint } from "../../base/address.js";
import { YamlFile } from "../../base/yaml-file.js";
import { readSettings } from "../../config/settings.js";
import { addFlags } from "../flags.js";

const EXAMPLES = `
Examples:
  kubemoor kubeconfig /etc/kubernetes/kubelet.conf --server 10.0.0.11,10.0.0.12,10.0.0.13
  kubemoor kubeconfig /etc/kubernetes/kubelet.conf --write && systemctl restart kubelet

The file keeps seeds for the balancer: those of --server, else the replicas that the balancer knows, else its old server.`;

export function addKubeconfigCommand(program: Command): void {
  const command = program
    .command("kubeconfig")
    .description("point a kubeconfig at the balancer")
    .argument("<file>", "the kubeconfig to change");
  addFlags(command, BALANCER_SETTINGS, ["server", "listen", "adminListen", "context"]);
  command
    .option("--write", "edit the file and leave a backup, once a request through the balancer has succeeded")
    .addHelpText("after", EXAMPLES);

  command.action(async (path: string, flags: { write?: boolean; context?: string }) => {
    const { server, listen, adminListen } = (await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, flags)).values;
    const { chooseListener, planAdoption, replaceKubeconfig } = await import("../../migrate/kubeconfig.js");
    const balancer = chooseListener(listen);
    const file = await YamlFile.read(path);
    // The balancer's own context belongs to its own kubeconfig, so only the flag counts here.
    const text = await planAdoption(file, { balancer, servers: server, contextName: flags.context }, adminListen);
    if (!flags.write) return void process.stdout.write(text);

    const backup = await replaceKubeconfig(file, text, flags.context);
    const outcome = backup
      ? `now points at the balancer on ${formatEndpoint(balancer)}. The old file is ${backup}. Restart the program that uses ${path}.`
      : "already points at the balancer, and a request through it succeeded.";
    console.error(`${path} ${outcome}`);
  });
}
