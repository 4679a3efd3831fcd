import { constants } from "node:os";
import type { Command } from "commander";
import { silentLog } from "../../daemon/log.js";
import { ACCESS_SETTINGS } from "../../kube/settings.js";
import { readAccess } from "../settings/access.js";
import { addPlainFlags } from "../settings/flags.js";
import { warn } from "../output.js";

/** A shell reports death by a signal as this plus its number. */
const SIGNAL_BASE = 128;

const EXAMPLES = `
Examples:
  kubemoor run -- helm upgrade --install web ./chart
  kubemoor run --server 10.0.0.11,10.0.0.12,10.0.0.13 -- ./deploy.sh

The command finds the balancer through KUBECONFIG, so give --kubeconfig and --context to run, and not to the command.`;

export function addRunCommand(program: Command): void {
  const command = program
    .command("run")
    .description("run one command, such as kubectl or helm, with failover between the apiservers")
    .argument("<command...>", "the command and its arguments, after --");
  const { server, kubeconfig, context } = ACCESS_SETTINGS;
  addPlainFlags(command, { server, kubeconfig, context });
  command.option("--verbose", "log what the balancer does").addHelpText("after", EXAMPLES);

  command.action(async (words: string[], flags: { verbose?: boolean }) => {
    const { runWithBalancer } = await import("../../workstation/run/run.js");
    const log = flags.verbose ? (await import("../../daemon/stderr-log.js")).createLog() : silentLog;
    const ending = await runWithBalancer(words, { ...readAccess(flags), log, warn });
    if ("code" in ending) {
      if (ending.error) console.error(`error: ${ending.error}`);
      process.exit(ending.code);
    }
    // A shell stops a script after Ctrl-C only if its command died of the signal. Node would start its debugger on SIGUSR1.
    if (ending.signal !== "SIGUSR1") process.kill(process.pid, ending.signal);
    process.exit(SIGNAL_BASE + constants.signals[ending.signal]);
  });
}
