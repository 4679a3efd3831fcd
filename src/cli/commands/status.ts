import { Argument, type Command } from "commander";
import { messageOf } from "../../base/errors.js";
import { addDaemonFlags, findDaemons } from "../settings/daemon-ports.js";
import { type Format, outputOption, renderData } from "../output.js";
import { renderBalancer, renderOnDemand, renderProxy } from "../render/status.js";

const EXAMPLES = `
Examples:
  kubemoor status
  kubemoor status proxy
  kubemoor status -o json | jq '.balancer.replicas[] | select(.state != "healthy")'

It also shows the balancers that your own clients have started on demand.
It exits with 1 whenever traffic is or may be wrong: no replica is healthy, connections are refused, rules cannot be
written, the proxy has not synced or cannot follow the API, or a daemon that should run here does not answer.`;

export function addStatusCommand(program: Command): void {
  const command = program.command("status").description("show what this node's balancer and proxy see, and why");
  command.addArgument(new Argument("[daemon]", "show only this daemon").choices(["balancer", "proxy"]));
  addDaemonFlags(command);
  command.addOption(outputOption()).addHelpText("after", EXAMPLES);

  command.action(async (only: "balancer" | "proxy" | undefined, flags: { output?: Format; config?: string }) => {
    const { checkDaemons } = await import("../../check/daemons.js");
    const { balancer: balancerSettings, proxyAdmin } = await findDaemons(flags);
    const isProxyAdminGiven = "proxyAdminListen" in flags;
    const { ok, balancer, proxy, onDemand, errors } = await checkDaemons({
      only,
      balancerSettings,
      proxyAdmin,
      isProxyAdminGiven,
    });

    const texts = [
      balancer && renderBalancer(balancer, Date.now()),
      proxy && renderProxy(proxy, Date.now()),
      ...(onDemand ?? []).map(renderOnDemand),
    ];
    process.stdout.write(
      flags.output ? renderData({ balancer, proxy, onDemand }, flags.output) : texts.filter(Boolean).join("\n"),
    );
    for (const error of errors) console.error(`error: ${messageOf(error)}`);
    process.exitCode = ok ? 0 : 1;
  });
}
