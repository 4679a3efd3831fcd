import type { Command } from "commander";
import { ConfigError } from "../../base/errors.js";
import { parseDuration } from "../../base/time/duration.js";
import { addAccessFlags, withSession } from "../settings/access.js";
import { showProgress } from "../output.js";

const DEFAULT_TIMEOUT = "2m";
const REPLICA_HELP = "the replica's name or address, as `kubemoor status` shows";
const EXAMPLES = `
Examples:
  kubemoor drain cp-2
  kubemoor drain cp-2 --wait --timeout 5m

A busy client keeps its connection. To move those too, run kubemoor maintain on the replica's node.`;

export function addDrainCommands(program: Command): void {
  const drain = program
    .command("drain")
    .description("move balancers and library clients off a replica")
    .argument("<replica>", REPLICA_HELP)
    .option("--wait", "return only when no balancer carries a connection to the replica")
    .option(
      "--timeout <duration>",
      `when --wait gives up and names the nodes that are left (default: ${DEFAULT_TIMEOUT})`,
    );
  addAccessFlags(drain);
  drain.addHelpText("after", EXAMPLES).action(async (wanted: string, flags: { wait?: boolean; timeout?: string }) => {
    if (flags.timeout !== undefined && !flags.wait) throw new ConfigError("--timeout needs --wait");
    const timeoutMs = parseDuration(flags.timeout ?? DEFAULT_TIMEOUT);
    const { drainReplica, untilEmpty } = await import("../../replicas/change/drain.js");
    const progress = showProgress();
    await withSession(flags, async (session) => {
      const target = await session.diagnosing(drainReplica(session, wanted, progress));
      console.log(`${target.name} is drained: new connections go to the other replicas`);
      if (!flags.wait) return;
      await untilEmpty(session, target, timeoutMs, progress);
      console.log(`${target.name} is empty: no balancer carries a connection to it`);
    });
  });

  const undrain = program
    .command("undrain")
    .description("let balancers and library clients use a drained replica again")
    .argument("<replica>", REPLICA_HELP);
  addAccessFlags(undrain);
  undrain.addHelpText("after", "\nExample:\n  kubemoor undrain cp-2").action(async (wanted: string, flags) => {
    const { undrainReplica } = await import("../../replicas/change/drain.js");
    const { name, wasDrained } = await withSession(flags, (session) =>
      session.diagnosing(undrainReplica(session, wanted, showProgress())),
    );
    console.log(
      `${name} ${wasDrained ? "is no longer drained: clients will return over some minutes" : "was not drained"}`,
    );
  });
}
