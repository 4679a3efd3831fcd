import type { Command } from "commander";
import { addKubeProxyFlags, resolveProxySettings } from "./kube-proxy-config.js";
import { PROXY_CONFIG_KIND, PROXY_SETTINGS } from "./proxy-settings.js";
import { addFlags, readConfigFile, renderSettings } from "./settings.js";

const EXAMPLES = `
Examples:
  kubemoor proxy --kubeconfig /etc/kubemoor/proxy.conf --node-name worker-1 --cluster-cidr 10.244.0.0/16
  kubemoor proxy --config /var/lib/kube-proxy/config.conf --server 10.0.0.11,10.0.0.12

--config takes kube-proxy's KubeProxyConfiguration, or a file like the one that --print-config prints.
A flag wins over a variable (KUBEMOOR_NODE_NAME), and a variable over the file. kube-proxy's other flags are accepted,
and each one that has no effect is named in a warning.`;

export function addProxyCommand(program: Command): void {
  const command = program.command("proxy").description("serve Services from nftables, in place of kube-proxy");
  addFlags(command, PROXY_SETTINGS);
  addKubeProxyFlags(command);
  command
    .option("--print-config", "print each setting and where it came from, and exit")
    .addHelpText("after", EXAMPLES);

  command.action(async (flags: Record<string, unknown>) => {
    const settings = resolveProxySettings({ flags, env: process.env, file: await readConfigFile(flags) });
    if (flags.printConfig) {
      for (const warning of settings.warnings) console.error(`warning: ${warning}`);
      return void process.stdout.write(renderSettings(PROXY_SETTINGS, PROXY_CONFIG_KIND, settings));
    }
    const [{ ServiceProxy }, { createLog, runDaemon }] = await Promise.all([
      import("../proxy/proxy.js"),
      import("./daemon.js"),
    ]);
    const log = createLog();
    for (const warning of settings.warnings) log.warn({}, warning);
    await runDaemon(new ServiceProxy(settings.values, log), log);
  });
}
