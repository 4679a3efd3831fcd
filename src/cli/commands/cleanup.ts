import { Argument, type Command } from "commander";
import { ConfigError } from "../../base/errors.js";
import * as kinds from "../../config/kinds.js";
import { resolveSettings } from "../../config/settings.js";
import { ACCESS_SETTINGS } from "../../kube/settings.js";
import { openSession, readAccess, withSession } from "../settings/access.js";
import { addDaemonFlags } from "../settings/daemon-ports.js";
import { addCniFlag, addPlainFlags } from "../settings/flags.js";
import { readNodeSettings } from "../settings/node.js";
import { Waiting, warn } from "../output.js";
import { renderRemovedLeftover, renderTableRemoval } from "../render/cleanup.js";
import { narrate } from "../render/procedure.js";

const RULE_OWNERS = ["balancer", "proxy", "kube-proxy"] as const;
type RuleOwner = (typeof RULE_OWNERS)[number];

const CLEANUP_SETTINGS = {
  afterKubeProxy: {
    kind: kinds.optionalListener(10249),
    default: "off",
    help: "remove the proxy's rules only once kube-proxy's metrics, at this address, show that it has synced",
  },
};

type CleanupFlags = {
  force?: boolean;
  cniConfDir: string;
  kubeconfig?: string[];
  server?: string[];
  daemonset?: string;
};

const EXAMPLES = `
Examples:
  kubemoor cleanup              # all of kubemoor's rules, once its daemons have stopped
  kubemoor cleanup proxy        # only the proxy's, after handing back to kube-proxy
  kubemoor cleanup kube-proxy   # kube-proxy's, after taking over from it
  kubemoor cleanup proxy --daemonset kube-system/kubemoor-proxy   # on all of that DaemonSet's nodes

Unless a service proxy runs on this node, ClusterIPs stop working. The state folder is left alone.`;

export function addCleanupCommand(program: Command): void {
  const command = program.command("cleanup").description("remove what kubemoor, or kube-proxy, put in the kernel");
  command.addArgument(new Argument("[whose]", "remove only this program's rules").choices(RULE_OWNERS));
  addDaemonFlags(command);
  addCniFlag(command);
  addPlainFlags(command, {
    kubeconfig: {
      ...ACCESS_SETTINGS.kubeconfig,
      help: "credentials for --daemonset, and with which to read Calico's nftablesMode",
    },
    server: ACCESS_SETTINGS.server,
    ...CLEANUP_SETTINGS,
  });
  command.option("--daemonset <namespace/name>", "stop the proxy's pods, and remove their rules from every node");
  command.option("--force", "remove the rules even though traffic may depend on them");

  command.addHelpText("after", EXAMPLES).action(async (whose: RuleOwner | undefined, flags: CleanupFlags) => {
    if (flags.daemonset !== undefined) return cleanUpEveryNode(whose, flags.daemonset, flags);
    const { removeKubeProxyLeftovers, removeOwnTables, untilKubeProxyHasSynced } =
      await import("../../migrate/cleanup.js");
    const settings = await readNodeSettings(flags);
    const { afterKubeProxy } = resolveSettings(CLEANUP_SETTINGS, "", { flags, env: process.env }).values;
    if (afterKubeProxy && whose !== "proxy")
      throw new ConfigError("--after-kube-proxy has an effect only in kubemoor cleanup proxy");
    if (whose === "kube-proxy") {
      const session = flags.kubeconfig && (await openSession(readAccess(flags), true));
      const count = await removeKubeProxyLeftovers({
        settings,
        force: flags.force ?? false,
        api: session?.api,
        onSkipped: ({ service, reason }) => warn(`kubemoor's proxy skips part of Service ${service}: ${reason}`),
        onRemoved: (leftover) => void process.stdout.write(renderRemovedLeftover(leftover)),
      }).finally(() => session?.close());
      if (count === 0) console.log("nothing to remove: kube-proxy has left no table, chain or link on this node");
    } else {
      const waiting = new Waiting();
      if (afterKubeProxy) await untilKubeProxyHasSynced(afterKubeProxy, (reason) => waiting.because(reason));
      const ports = { balancerAdmin: settings.balancer.adminListen, proxyAdmin: settings.proxy.proxyAdminListen };
      const tables = await removeOwnTables(whose, ports);
      process.stdout.write(renderTableRemoval(tables));
    }
  });
}

async function cleanUpEveryNode(whose: RuleOwner | undefined, daemonSet: string, flags: CleanupFlags): Promise<void> {
  if (whose !== "proxy") throw new ConfigError("--daemonset has an effect only in kubemoor cleanup proxy");
  const { cleanUpDaemonSet } = await import("../../migrate/cluster/proxy-removal.js");
  await withSession(flags, ({ api }) =>
    narrate(flags, `DaemonSet ${daemonSet} leaves no rules on its nodes`, (options) =>
      cleanUpDaemonSet(api, daemonSet, options),
    ),
  );
}
