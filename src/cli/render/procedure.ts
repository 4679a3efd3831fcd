import { messageOf } from "../../base/errors.js";
import type { Narrator, PlanOptions, PlanOutcome } from "../../migrate/plan.js";
import { type Format, indent, renderData, Waiting, warn } from "../output.js";

export type ProcedureFlags = { dryRun?: boolean; force?: boolean; output?: Format };

/** Runs `adopt`, `revert` or `maintain`, and prints each action before it is taken. `goal` says what is true once all is done. */
export async function narrate(
  { dryRun = false, force = false, output }: ProcedureFlags,
  goal: string,
  procedure: (options: PlanOptions) => Promise<PlanOutcome>,
  showsWaits: boolean = process.stderr.isTTY,
): Promise<void> {
  // A reader that has gone, such as a lost SSH session, must not end a change halfway, and least of all with an exit code of 0.
  process.stdout.removeAllListeners("error").on("error", () => {});
  const waiting = new Waiting();
  const actions: { summary: string; diff: string | null }[] = [];
  const warnings: string[] = [];
  const narrator: Narrator = {
    action({ summary, diff }) {
      actions.push({ summary, diff: diff ?? null });
      if (!output) process.stdout.write(`${summary}\n${dryRun && diff ? indent(indent(diff)) : ""}`);
    },
    waiting: (reason) => showsWaits && waiting.because(reason),
    warn(warning) {
      warnings.push(warning);
      warn(warning);
    },
  };
  /** What -o prints only ever gains fields. */
  const report = ({ instructions, notes }: PlanOutcome, error: string | null): object => ({
    ...{ dryRun, changed: actions.length > 0, complete: error === null && instructions.length === 0 },
    ...{ actions, instructions, warnings, notes, error },
  });

  const outcome = await procedure({ dryRun, force, narrator }).catch((error: unknown) => {
    if (output) process.stdout.write(renderData(report({ instructions: [], notes: [] }, messageOf(error)), output));
    throw error;
  });
  process.stdout.write(
    output
      ? renderData(report(outcome, null), output)
      : renderEnding(outcome, actions.length, dryRun, outcome.reached ?? goal),
  );
  process.exitCode = outcome.instructions.length === 0 || dryRun ? 0 : 1;
}

function renderEnding({ instructions, notes }: PlanOutcome, changes: number, dryRun: boolean, goal: string): string {
  const ending = (): string => {
    if (changes === 0 && instructions.length === 0) return `Nothing to do: ${goal}.`;
    if (dryRun) return "This was a dry run, and nothing was changed.";
    return instructions.length > 0 ? "Run the commands above, and then this one again." : `Done: ${goal}.`;
  };
  const commands = instructions.map(({ where, command, purpose }) => `on ${where}, to ${purpose}, run: ${command}`);
  return [...commands, ending(), ...notes, ""].join("\n");
}
