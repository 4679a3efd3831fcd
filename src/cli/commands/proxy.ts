import { type Command, Option } from "commander";
import { readConfigFile } from "../../config/settings.js";
import { resolveProxySettings } from "../../proxy/settings/kube-proxy-config.js";
import { KUBE_PROXY_ONLY_FLAGS } from "../../proxy/settings/kube-proxy-flags.js";
import { PROXY_CONFIG_KIND, PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { addDaemonCommand } from "../daemon-command.js";

const EXAMPLES = `
Examples:
  kubemoor proxy --kubeconfig /etc/kubemoor/proxy.conf --node-name worker-1 --cluster-cidr 10.244.0.0/16
  kubemoor proxy --config /var/lib/kube-proxy/config.conf --server 10.0.0.11,10.0.0.12

--config takes kube-proxy's KubeProxyConfiguration, or a file like the one that --print-config prints.
A flag wins over a variable (KUBEMOOR_NODE_NAME), and a variable over the file. kube-proxy's other flags are accepted,
and each one that has no effect is named in a warning.`;

export function addProxyCommand(program: Command): void {
  const command = program.command("proxy").description("serve Services from nftables, in place of kube-proxy");
  addDaemonCommand(command.addHelpText("after", EXAMPLES), {
    table: PROXY_SETTINGS,
    fileKind: PROXY_CONFIG_KIND,
    read: async (flags) => resolveProxySettings({ flags, env: process.env, file: await readConfigFile(flags) }),
    async create(settings, log) {
      if (!command.opts().initOnly) return new (await import("../../proxy/proxy.js")).ServiceProxy(settings, log);
      await (await import("../../proxy/sync/sysctls.js")).tuneAhead(settings, log);
      return undefined;
    },
  });
  command.option("--init-only", "set the sysctls and exit, so that the proxy itself needs no privileged container");
  addKubeProxyFlags(command);
}

/** kube-proxy's own flags are accepted so that its command line can be kept as it is. The help leaves them out. */
function addKubeProxyFlags(command: Command): void {
  for (const flag of KUBE_PROXY_ONLY_FLAGS) command.addOption(new Option(flag).hideHelp());
  command.option("--proxy-mode <mode>", "the mode that kube-proxy ran in, whose defaults then apply");
}
