import { Argument, type Command } from "commander";
import { BALANCER_STATUS } from "../../balancer/status.js";
import { statusIfRunning } from "../../daemon/admin-client.js";
import { hasTable, removal, type TableName, TABLES, transact } from "../../kernel/nftables/nft.js";
import { findLeftovers, isKubeProxyRunning } from "../../proxy/kube-proxy-leftovers.js";
import { PROXY_STATUS, type ProxyStatus } from "../../proxy/status.js";
import { addDaemonFlags, findDaemons } from "../daemon-ports.js";

const EXAMPLES = `
Examples:
  kubemoor cleanup              # all of kubemoor's rules, once its daemons have stopped
  kubemoor cleanup proxy        # only the proxy's, after handing back to kube-proxy
  kubemoor cleanup kube-proxy   # kube-proxy's, after taking over from it

Unless a service proxy runs on this node, ClusterIPs stop working. The state folder is left alone.`;

export function addCleanupCommand(program: Command): void {
  const command = program.command("cleanup").description("remove what kubemoor, or kube-proxy, put in the kernel");
  command.addArgument(new Argument("[whose]", "only this one's").choices(["balancer", "proxy", "kube-proxy"]));
  addDaemonFlags(command);
  command.option("--force", "remove kube-proxy's rules even though traffic may depend on them");

  command.addHelpText("after", EXAMPLES).action(async (whose: string | undefined, flags: { force?: boolean }) => {
    const { balancer: settings, proxyAdmin } = await findDaemons(flags);
    const proxy = await statusIfRunning(PROXY_STATUS, proxyAdmin);
    if (whose === "kube-proxy") return removeKubeProxys(proxy, flags.force ?? false);

    if (whose !== "proxy" && (await statusIfRunning(BALANCER_STATUS, settings.values.adminListen))?.serviceIp)
      throw new Error("the balancer is running with --service-ip, and would put its rule back; stop it first");
    if (whose !== "balancer" && proxy)
      throw new Error("the proxy is running, and would put its rules back; stop it first");
    const proxys = [TABLES.proxy4, TABLES.proxy6];
    await removeTables([...(whose === "proxy" ? [] : [TABLES.balancer]), ...(whose === "balancer" ? [] : proxys)]);
  });
}

async function removeTables(tables: readonly TableName[]): Promise<void> {
  const exist = await Promise.all(tables.map(hasTable));
  const present = tables.filter((_, index) => exist[index]);
  if (present.length === 0) return console.log(`table ${tables[0]} was not there`);
  await transact(present.flatMap(removal));
  for (const table of present) console.log(`table ${table} removed`);
}

async function removeKubeProxys(proxy: ProxyStatus | undefined, force: boolean): Promise<void> {
  if (isKubeProxyRunning()) throw new Error("kube-proxy is running, and would put its rules back; stop it first");
  const leftovers = await findLeftovers();
  if (leftovers.length === 0) return console.log("kube-proxy has left nothing here");

  const isServing = proxy?.synced && proxy.healthy && !proxy.problems.some(({ topic }) => topic === "nftables");
  const danger = isServing
    ? leftovers.find((each) => each.danger)?.danger
    : "kubemoor's proxy is not in sync on this node, so Services would stop working";
  if (danger && !force) throw new Error(`${danger}. Mend that first, or give --force`);
  for (const { what, remove } of leftovers) {
    await remove();
    console.log(`removed ${what}`);
  }
}
