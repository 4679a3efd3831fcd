import { Command, CommanderError } from "commander";
import { codeOf, ConfigError, messageOf } from "../base/errors.js";
import { VERSION } from "../base/version.js";
import { addAdoptCommand } from "./commands/adopt.js";
import { addBalancerCommand } from "./commands/balancer.js";
import { addCheckCommand } from "./commands/check.js";
import { addCleanupCommand } from "./commands/cleanup.js";
import { addControllerCommand } from "./commands/controller.js";
import { addDrainCommands } from "./commands/drain.js";
import { addExplainCommand } from "./commands/explain.js";
import { addForgetCommand } from "./commands/forget.js";
import { addKubeconfigCommand } from "./commands/kubeconfig.js";
import { addManifestsCommand } from "./commands/manifests.js";
import { addNodeIpCommand } from "./commands/node-ip.js";
import { addNodesCommand } from "./commands/nodes.js";
import { addProxyCommand } from "./commands/proxy.js";
import { addReplicasCommand } from "./commands/replicas.js";
import { addRevertCommand } from "./commands/revert.js";
import { addRunCommand } from "./commands/run.js";
import { addStatusCommand } from "./commands/status.js";
import { addWaitCommand } from "./commands/wait.js";

const EXIT_FAILURE = 1;
const EXIT_WRONG_CALL = 2;

const EXAMPLES = `
Examples:
  kubemoor check
  kubemoor adopt node --dry-run
  kubemoor status
  kubemoor nodes`;

export function createProgram(): Command {
  const program = new Command("kubemoor")
    .description(
      "Keeps Kubernetes nodes attached to their control plane with no load balancer, and says what it is doing.",
    )
    .version(VERSION)
    .addHelpText("after", EXAMPLES)
    .showHelpAfterError("(--help shows the usage)")
    .exitOverride();
  addAdoptCommand(program);
  addRevertCommand(program);
  addBalancerCommand(program);
  addProxyCommand(program);
  addControllerCommand(program);
  addCheckCommand(program);
  addStatusCommand(program);
  addNodesCommand(program);
  addExplainCommand(program);
  addNodeIpCommand(program);
  addReplicasCommand(program);
  addWaitCommand(program);
  addDrainCommands(program);
  addForgetCommand(program);
  addKubeconfigCommand(program);
  addRunCommand(program);
  addManifestsCommand(program);
  addCleanupCommand(program);
  return program;
}

export async function runCommandLine(): Promise<void> {
  // A reader that stops early, as in `kubemoor status | head`, is no failure.
  process.stdout.on("error", (error) => process.exit(codeOf(error) === "EPIPE" ? 0 : EXIT_FAILURE));
  // A closed log pipe must not end a daemon.
  process.stderr.on("error", () => {});

  try {
    await createProgram().parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : EXIT_WRONG_CALL);
    console.error(`error: ${messageOf(error)}`);
    process.exit(error instanceof ConfigError ? EXIT_WRONG_CALL : EXIT_FAILURE);
  }
}
