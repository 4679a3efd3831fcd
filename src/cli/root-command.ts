import { Command, CommanderError } from "commander";
import { codeOf, ConfigError, messageOf } from "../base/errors.js";
import { VERSION } from "../base/version.js";

const EXIT_FAILURE = 1;
const EXIT_WRONG_CALL = 2;

/** A client has run us as its plugin, with arguments that are not ours. */
const EDITED_PLUGIN = "(if you have edited a converted kubeconfig, run: kubemoor kubeconfig FILE --on-demand --write)";

const EXAMPLES = `
Examples:
  kubemoor check
  kubemoor adopt node --dry-run
  kubemoor status
  kubemoor nodes`;

export function createRootCommand(): Command {
  return new Command("kubemoor")
    .description(
      "Keeps Kubernetes nodes attached to their control plane with no load balancer, and says what it is doing.",
    )
    .version(VERSION)
    .addHelpText("after", EXAMPLES)
    .showHelpAfterError(process.env.KUBERNETES_EXEC_INFO ? EDITED_PLUGIN : "(--help shows the usage)")
    .exitOverride();
}

export async function runRootCommand(program: Command): Promise<void> {
  // A reader that stops early, as in `kubemoor status | head`, is no failure.
  process.stdout.on("error", (error) => process.exit(codeOf(error) === "EPIPE" ? 0 : EXIT_FAILURE));
  // A closed log pipe must not end a daemon.
  process.stderr.on("error", () => {});

  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : EXIT_WRONG_CALL);
    console.error(`error: ${messageOf(error)}`);
    process.exit(error instanceof ConfigError ? EXIT_WRONG_CALL : EXIT_FAILURE);
  }
}
