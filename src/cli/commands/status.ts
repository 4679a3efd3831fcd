import { existsSync } from "node:fs";
import { Argument, type Command } from "commander";
import { stateFileIn } from "../../apiservers/discovery/state-file.js";
import { BALANCER_STATUS } from "../../balancer/status.js";
import type { Endpoint } from "../../base/address.js";
import { ConfigError, messageOf } from "../../base/errors.js";
import { fetchStatus, type StatusSource, StuckError } from "../../daemon/admin-client.js";
import { hasTable, TABLES } from "../../kernel/nftables/nft.js";
import { PROXY_STATUS } from "../../proxy/status.js";
import { addDaemonFlags, findDaemons } from "../daemon-ports.js";
import { type Format, outputOption, renderData } from "../output.js";
import { renderBalancer, renderProxy } from "../render/status.js";

const EXAMPLES = `
Examples:
  kubemoor status
  kubemoor status proxy
  kubemoor status -o json | jq '.balancer.replicas[] | select(.state != "healthy")'

It exits with 1 if no replica is healthy, if the ClusterIP's rule cannot be written, if the proxy has not synced or is
stuck, or if a daemon that should run here does not answer.`;

export function addStatusCommand(program: Command): void {
  const command = program.command("status").description("show what this node's balancer and proxy see, and why");
  command.addArgument(new Argument("[daemon]", "only this one").choices(["balancer", "proxy"]));
  addDaemonFlags(command);
  command.addOption(outputOption()).addHelpText("after", EXAMPLES);

  command.action(async (only: string | undefined, flags: { output?: Format; config?: string }) => {
    const { balancer: settings, proxyAdmin } = await findDaemons(flags);
    const [proxyAnswer, balancerAnswer] = await Promise.allSettled([
      only === "balancer" ? undefined : ask(PROXY_STATUS, proxyAdmin, "--proxy-admin-listen"),
      only === "proxy" ? undefined : ask(BALANCER_STATUS, settings.values.adminListen, "--admin-listen"),
    ]);
    const proxy = proxyAnswer.status === "fulfilled" ? proxyAnswer.value : undefined;
    const balancer = balancerAnswer.status === "fulfilled" ? balancerAnswer.value : undefined;

    // A node may run either alone. But one that has left its state or its rules here, and is now gone, must not pass as fine.
    const isBalancerExpected =
      !proxy || settings.origins.adminListen !== "default" || existsSync(stateFileIn(settings.values.stateDir));
    const isProxyExpected = only === "proxy" || "proxyAdminListen" in flags || (!proxy && (await hasProxyRules()));
    const failures = [failureOf(balancerAnswer, isBalancerExpected), failureOf(proxyAnswer, isProxyExpected)].filter(
      (failure) => failure !== undefined,
    );
    if (!balancer && !proxy) throw failures[0];

    const texts = [balancer && renderBalancer(balancer, Date.now()), proxy && renderProxy(proxy, Date.now())];
    process.stdout.write(
      flags.output ? renderData({ balancer, proxy }, flags.output) : texts.filter(Boolean).join("\n"),
    );
    for (const failure of failures) console.error(`error: ${messageOf(failure)}`);
    const isBalancerFine = !balancer || (balancer.ready && balancer.serviceIp?.state !== "failed");
    const isProxyFine = !proxy || (proxy.synced && proxy.healthy);
    process.exitCode = isBalancerFine && isProxyFine && failures.length === 0 ? 0 : 1;
  });
}

async function ask<Status extends object>(
  daemon: StatusSource<Status>,
  admin: Endpoint | undefined,
  flag: string,
): Promise<Status> {
  if (!admin) throw new ConfigError(`the admin port is off, and status is read from it; set ${flag}`);
  return fetchStatus(daemon, admin);
}

/** False too for a user who may not look. */
async function hasProxyRules(): Promise<boolean> {
  return (
    await Promise.all([TABLES.proxy4, TABLES.proxy6].map((table) => hasTable(table).catch(() => false)))
  ).includes(true);
}

function failureOf(answer: PromiseSettledResult<unknown>, isExpected: boolean): unknown {
  if (answer.status === "fulfilled") return undefined;
  return isExpected || answer.reason instanceof StuckError ? answer.reason : undefined;
}
