import { Argument, type Command } from "commander";
import { ConfigError } from "../../base/errors.js";
import { ACCESS_SETTINGS } from "../../kube/settings.js";
import { openSession, readAccess, withSession } from "../settings/access.js";
import { addDaemonFlags, findDaemons } from "../settings/daemon-ports.js";
import { addCniFlag, addPlainFlags } from "../settings/flags.js";
import { warn } from "../output.js";
import { renderRemovedLeftover, renderTableRemoval } from "../render/cleanup.js";
import { narrate } from "../render/procedure.js";

const RULE_OWNERS = ["balancer", "proxy", "kube-proxy"] as const;
type RuleOwner = (typeof RULE_OWNERS)[number];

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
  });
  command.option("--daemonset <namespace/name>", "stop the proxy's pods, and remove their rules from every node");
  command.option("--force", "remove the rules even though traffic may depend on them");

  command.addHelpText("after", EXAMPLES).action(async (whose: RuleOwner | undefined, flags: CleanupFlags) => {
    if (flags.daemonset !== undefined) return cleanUpEveryNode(whose, flags.daemonset, flags);
    const { removeKubeProxyLeftovers, removeOwnTables } = await import("../../migrate/cleanup.js");
    const { balancer, proxyAdmin } = await findDaemons(flags);
    if (whose === "kube-proxy") {
      const session = flags.kubeconfig && (await openSession(readAccess(flags), true));
      const count = await removeKubeProxyLeftovers({
        ...{ proxyAdmin, force: flags.force ?? false, cniConfDir: flags.cniConfDir, api: session?.api },
        onSkipped: ({ service, reason }) => warn(`kubemoor's proxy skips part of Service ${service}: ${reason}`),
        onRemoved: (leftover) => void process.stdout.write(renderRemovedLeftover(leftover)),
      }).finally(() => session?.close());
      if (count === 0) console.log("nothing to remove: kube-proxy has left no table, chain or link on this node");
    } else {
      const tables = await removeOwnTables(whose, { balancerAdmin: balancer.values.adminListen, proxyAdmin });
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
