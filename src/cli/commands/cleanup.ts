import { Argument, type Command } from "commander";
import { addDaemonFlags, findDaemons } from "../daemon-ports.js";
import { renderRemovedLeftover, renderTableRemoval } from "../render/cleanup.js";

const RULE_OWNERS = ["balancer", "proxy", "kube-proxy"] as const;
type RuleOwner = (typeof RULE_OWNERS)[number];

const EXAMPLES = `
Examples:
  kubemoor cleanup              # all of kubemoor's rules, once its daemons have stopped
  kubemoor cleanup proxy        # only the proxy's, after handing back to kube-proxy
  kubemoor cleanup kube-proxy   # kube-proxy's, after taking over from it

Unless a service proxy runs on this node, ClusterIPs stop working. The state folder is left alone.`;

export function addCleanupCommand(program: Command): void {
  const command = program.command("cleanup").description("remove what kubemoor, or kube-proxy, put in the kernel");
  command.addArgument(new Argument("[whose]", "remove only this program's rules").choices(RULE_OWNERS));
  addDaemonFlags(command);
  command.option("--force", "remove kube-proxy's rules even though traffic may depend on them");

  command.addHelpText("after", EXAMPLES).action(async (whose: RuleOwner | undefined, flags: { force?: boolean }) => {
    const { removeKubeProxyLeftovers, removeOwnTables } = await import("../../migrate/cleanup.js");
    const { balancer, proxyAdmin } = await findDaemons(flags);
    if (whose === "kube-proxy") {
      const count = await removeKubeProxyLeftovers({ proxyAdmin, force: flags.force ?? false }, (leftover) =>
        process.stdout.write(renderRemovedLeftover(leftover)),
      );
      if (count === 0) console.log("nothing to remove: kube-proxy has left no table, chain or link on this node");
    } else {
      const tables = await removeOwnTables(whose, { balancerAdmin: balancer.values.adminListen, proxyAdmin });
      process.stdout.write(renderTableRemoval(tables));
    }
  });
}
