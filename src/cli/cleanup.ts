import type { Command } from "commander";
import { listTable, removal, TABLES, transact } from "../kernel/nft.js";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "./balancer-settings.js";
import { addFlags, readSettings } from "./settings.js";
import { fetchStatus } from "./status.js";

const EXAMPLES = `
Example:
  systemctl stop kubemoor-balancer && kubemoor cleanup

Unless a service proxy runs on this node, the ClusterIP stops working. The state folder is left alone.`;

export function addCleanupCommand(program: Command): void {
  const command = program.command("cleanup").description("remove all that kubemoor put in the kernel");
  addFlags(command, BALANCER_SETTINGS, ["adminListen"]);
  command.addHelpText("after", EXAMPLES).action(async (flags: Record<string, unknown>) => {
    const { adminListen } = (await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, flags)).values;
    const running = adminListen && (await fetchStatus(adminListen).catch(() => undefined));
    if (running?.serviceIp)
      throw new Error("the balancer is running with --service-ip, and would put its rule back; stop it first");

    for (const table of Object.values(TABLES)) {
      const exists = (await listTable(table)) !== undefined;
      if (exists) await transact(removal(table));
      console.log(`table ${table} ${exists ? "removed" : "was not there"}`);
    }
  });
}
