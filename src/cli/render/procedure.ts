import type { Narrator, ProcedureOptions, ProcedureResult } from "../../migrate/procedure.js";
import { indent, Waiting, warn } from "../output.js";

export type ProcedureFlags = { dryRun?: boolean; force?: boolean };

/** Runs `adopt` or `revert`, and prints each action before it is taken. `outcome` says what is true once all is done. */
export async function narrate(
  { dryRun = false, force = false }: ProcedureFlags,
  outcome: string,
  procedure: (options: ProcedureOptions) => Promise<ProcedureResult>,
): Promise<void> {
  const waiting = new Waiting();
  const narrator: Narrator = {
    action: ({ summary, diff }) =>
      void process.stdout.write(`${summary}\n${dryRun && diff ? indent(indent(diff)) : ""}`),
    instruction: ({ where, command, purpose }) => console.log(`on ${where}, to ${purpose}, run: ${command}`),
    waiting: (reason) => process.stderr.isTTY && waiting.because(reason),
    warn,
  };
  const { changes, isComplete, notes } = await procedure({ dryRun, force, narrator });
  const ending = !isComplete
    ? "Run the commands above, and then this one again."
    : changes === 0
      ? `Nothing to do: ${outcome}.`
      : `Done: ${outcome}.`;
  console.log(
    [dryRun && (changes > 0 || !isComplete) ? "This was a dry run, and nothing was changed." : ending, ...notes].join(
      "\n",
    ),
  );
  process.exitCode = isComplete || dryRun ? 0 : 1;
}
