import { type Command, Option } from "commander";
import { chooseListener } from "../../balancer/destination.js";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "../../balancer/settings.js";
import { formatEndpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { replaceFile } from "../../base/files.js";
import { HOUR, SECOND } from "../../base/time/clock.js";
import { YamlFile } from "../../base/yaml/file.js";
import * as kinds from "../../config/kinds.js";
import { readSettings, resolveSettings } from "../../config/settings.js";
import { addFlags } from "../settings/flags.js";

const EXAMPLES = `
Examples:
  kubemoor kubeconfig ~/.kube/config --on-demand --write
  kubemoor kubeconfig ~/.kube/config --restore --write
  kubemoor kubeconfig /etc/kubernetes/kubelet.conf --server 10.0.0.11,10.0.0.12,10.0.0.13
  kubemoor kubeconfig /etc/kubernetes/kubelet.conf --write && systemctl restart kubelet

The file keeps seeds for the balancer: those of --server, else the replicas that the balancer knows, else its old server.`;

const ON_DEMAND_SETTINGS = {
  server: BALANCER_SETTINGS.server,
  listen: BALANCER_SETTINGS.listen,
  idle: { kind: kinds.duration(4 * SECOND, 24 * HOUR), default: "5m", help: "" },
};

/** These flags speak of a node's balancer. */
const NODE_ONLY = ["config", "adminListen"];

type KubeconfigFlags = {
  write?: boolean;
  context?: string;
  onDemand?: boolean;
  restore?: boolean;
  idle?: string;
  listen?: string[];
};

export function addKubeconfigCommand(program: Command): void {
  const command = program
    .command("kubeconfig")
    .description("point a kubeconfig at the balancer")
    .argument("<file>", "the kubeconfig to change");
  addFlags(command, BALANCER_SETTINGS, ["server", "listen", "adminListen", "context"]);
  command
    .addOption(
      new Option(
        "--on-demand",
        "have kubectl and other clients start a balancer of their own, on any machine",
      ).conflicts(NODE_ONLY),
    )
    .option("--idle <duration>", "with --on-demand, how long an unused balancer stays (default: 5m)")
    .addOption(new Option("--restore", "undo either change").conflicts(["onDemand", "listen", ...NODE_ONLY]))
    .option("--write", "edit the file once a test request has succeeded, instead of printing it")
    .addHelpText("after", EXAMPLES);

  command.action(async (path: string, flags: KubeconfigFlags) => {
    if (flags.idle && !flags.onDemand) throw new ConfigError("--idle has an effect only with --on-demand");
    if (flags.onDemand) return convertFile(path, flags);
    if (flags.restore) return restoreFile(path, flags);
    const { server, listen, adminListen } = (await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, flags)).values;
    const { planRewrite, replaceKubeconfig } = await import("../../migrate/kubeconfig.js");
    const balancer = chooseListener(listen);
    const file = await YamlFile.read(path);
    // The balancer's own context belongs to its own kubeconfig, so only the flag counts here.
    const text = await planRewrite(file, { balancer, servers: server, contextName: flags.context }, adminListen);
    if (!flags.write) return void process.stdout.write(text);

    const backup = await replaceKubeconfig(file, text, flags.context);
    const outcome = backup
      ? `now points at the balancer on ${formatEndpoint(balancer)}. The old file is ${backup}. Restart the program that uses ${path}.`
      : "already points at the balancer, and a request through it succeeded.";
    console.error(`${path} ${outcome}`);
  });
}

async function convertFile(path: string, flags: KubeconfigFlags): Promise<void> {
  const { server: servers, listen, idle } = resolveSettings(ON_DEMAND_SETTINGS, "", { flags, env: {} }).values;
  const [{ planConversion }, { requirePluginOnPath }] = await Promise.all([
    import("../../on-demand/convert.js"),
    import("../../migrate/kubeconfig.js"),
  ]);
  const file = await YamlFile.read(path);
  const request = {
    contextName: flags.context,
    servers,
    port: flags.listen && listen[0]?.port,
    idleMs: flags.idle ? idle : undefined,
  };
  const { text, port, replicas } = await planConversion(file, request);
  if (!flags.write) return void process.stdout.write(text);
  await requirePluginOnPath();
  await replaceFile(path, file.text, text);
  console.error(
    `${path} now fails over between ${replicas.map(formatEndpoint).join(", ")}, through a balancer on port ${port} that starts when needed.`,
  );
}

async function restoreFile(path: string, flags: KubeconfigFlags): Promise<void> {
  const [server] = resolveSettings(ON_DEMAND_SETTINGS, "", { flags, env: {} }).values.server;
  const { restoredText } = await import("../../migrate/kubeconfig.js");
  const file = await YamlFile.read(path);
  const text = restoredText(file, flags.context, server);
  if (!flags.write) return void process.stdout.write(text);
  if (text !== file.text) await replaceFile(path, file.text, text);
  console.error(text === file.text ? `${path} does not use a balancer.` : `${path} no longer uses a balancer.`);
}
