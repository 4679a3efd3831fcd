import type { Command } from "commander";
import { ConfigError } from "../../base/errors.js";
import { quoteCommand } from "../../base/text.js";
import { addNodeFolderFlags, addProcedureFlags, type NodeFlags, readKubeletsSettings } from "../settings/node.js";
import { narrate, type ProcedureFlags } from "../render/procedure.js";

const EXAMPLES = `
Examples:
  kubemoor maintain -- kubeadm upgrade node
  kubemoor maintain
  kubemoor maintain --end

Run it as root on a control-plane node. With no command, the node stays in maintenance until --end.
An exec, a port-forward or a followed log that goes through this node's apiserver will end.`;

const INTERRUPTIONS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

export function addMaintainCommand(program: Command): void {
  const command = program
    .command("maintain")
    .description("take this control-plane node out of service with no failed request, run a command, and bring it back")
    .usage("[options] [-- command...]")
    .argument("[command...]", "what to run while this node's apiserver has no clients")
    .option("--end", "bring the node back, once it is healthy and agrees with the others");
  addNodeFolderFlags(command, false);
  addProcedureFlags(command, "go on despite a refusal, even if that may cost etcd its quorum");

  command
    .addHelpText("after", EXAMPLES)
    .action(async (words: string[], flags: NodeFlags & ProcedureFlags & { end?: boolean }) => {
      const { end = false } = flags;
      if (end && words.length > 0) throw new ConfigError("--end takes no command");
      // Without the dashes, we would take the command's own --dry-run or --force.
      if (words.length > 0 && process.argv.at(-words.length - 1) !== "--")
        throw new ConfigError(`put -- before the command, as in: kubemoor maintain -- ${quoteCommand(words)}`);
      const { maintain } = await import("../../migrate/maintenance/run.js");
      const request = { command: words, end, keepsStdout: flags.output !== undefined };
      const goal = end || words.length > 0 ? "this node is not in maintenance" : "this node is in maintenance";
      const settings = await readKubeletsSettings("maintain", flags);
      if (!flags.dryRun) for (const signal of INTERRUPTIONS) process.on(signal, sayWhereItStopped);
      // A wait can take minutes, so a log gets its causes too.
      await narrate(flags, goal, (options) => maintain(settings, request, options), true);
    });
}

function sayWhereItStopped(signal: NodeJS.Signals): void {
  // While the operator's command runs, another listener passes the signal on to it.
  if (process.listenerCount(signal) > 1) return;
  console.error(
    `error: stopped by ${signal}. This node may be in maintenance; run this again, or kubemoor maintain --end`,
  );
  process.exit(1);
}
