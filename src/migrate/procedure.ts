// Runs the steps of `adopt` and `revert`. A step looks at how things are, and gives only what is left to do. So nothing has to
// be remembered for a command to run twice, or to go on after it was killed.
import { createTwoFilesPatch, FILE_HEADERS_ONLY } from "diff";
import { messageOf } from "../base/errors.js";
import { foregroundClock, sleep } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import type { CheckResult } from "../check/check.js";

export interface Action {
  /** It is in the imperative, as in "restart kubelet.service". */
  readonly summary: string;
  readonly diff?: string;
  apply(): Promise<unknown>;
  /** It must also be safe after an `apply` that failed. "repeat" applies it again, once the files have been put back. */
  readonly undo?: (() => Promise<unknown>) | "repeat";
}

/** The operator must run this, and then our command again. */
export interface Instruction {
  readonly where: string;
  readonly command: string;
  readonly purpose: string;
}

export type Step = () => Promise<readonly (Action | Instruction)[]>;

export interface Narrator {
  action(action: Action): void;
  instruction(instruction: Instruction): void;
  waiting(reason: string): void;
  warn(warning: string): void;
}

export interface ProcedureOptions {
  readonly dryRun: boolean;
  readonly force: boolean;
  readonly narrator: Narrator;
}

export interface ProcedureResult {
  readonly changes: number;
  /** No instruction is left for the operator. */
  readonly isComplete: boolean;
  readonly notes: readonly string[];
}

export class Procedure {
  private changes = 0;
  private isComplete = true;

  constructor(private readonly options: ProcedureOptions) {}

  /** Throws if there is an obstacle, unless the operator has given --force. */
  refuseFor(obstacles: readonly string[]): void {
    if (obstacles.length > 0 && !this.options.force)
      throw new Error(`${obstacles.join("\n")}\nNothing was changed. To go on all the same, give --force`);
    for (const obstacle of obstacles) this.options.narrator.warn(obstacle);
  }

  /** If an action fails, it calls `putBack`, whose default undoes this call's actions. Null leaves them as they are. */
  async run(steps: readonly Step[], putBack?: (() => Promise<void>) | null): Promise<void> {
    const { dryRun, narrator } = this.options;
    const begun: Action[] = [];
    try {
      for (const step of steps) {
        for (const item of await step()) {
          if ("command" in item) {
            this.isComplete = false;
            narrator.instruction(item);
            continue;
          }
          this.changes++;
          narrator.action(item);
          if (dryRun) continue;
          begun.push(item);
          await item.apply();
        }
      }
    } catch (error) {
      if (dryRun || putBack === null || !(putBack || begun.some(({ undo }) => undo))) throw error;
      narrator.warn("that failed, so the node is being put back");
      const outcome = await (putBack ? putBack() : this.undo(begun)).then(
        () => "The node was put back as it was.",
        (failure: unknown) => `The node could not be put back: ${messageOf(failure)}`,
      );
      throw new Error(`${messageOf(error)}\n${outcome}`);
    }
  }

  result(notes: readonly string[]): ProcedureResult {
    return { changes: this.changes, isComplete: this.isComplete, notes };
  }

  private async undo(actions: readonly Action[]): Promise<void> {
    for (const { summary, undo, apply } of [
      ...actions.filter(({ undo }) => typeof undo === "function").toReversed(),
      ...actions.filter(({ undo }) => undo === "repeat"),
    ]) {
      const isRepeat = typeof undo !== "function";
      this.options.narrator.action({ summary: isRepeat ? summary : `undo: ${summary}`, apply });
      await (isRepeat ? apply() : undo());
    }
  }
}

/** Words each failed check as an obstacle. */
export function obstaclesIn(...results: readonly CheckResult[]): string[] {
  return results.flatMap((result) => (result.state === "failed" ? [`${result.detail}. ${result.remedy}`] : []));
}

/** A line that holds a certificate would bury the change beside it, so a very long word is cut short. */
export function diffOf(name: string, before: string = "", after: string = ""): string {
  const options = { context: 2, headerOptions: FILE_HEADERS_ONLY };
  return createTwoFilesPatch(name, name, before, after, undefined, undefined, options).replace(
    /(\S{20})\S{400,}/g,
    "$1...",
  );
}

/** A person is watching, and each look costs one small request. */
const POLL_MS = 250;

/** `obstacle` resolves to undefined once the wait is over. Each new obstacle, such as a rollout's next count, gets the whole timeout. */
export async function waitUntil(
  obstacle: () => Promise<string | undefined>,
  timeoutMs: number,
  narrator: Pick<Narrator, "waiting">,
): Promise<void> {
  const firstSeen = new Map<string, number>();
  for (let reason = await obstacle(); reason !== undefined; reason = await obstacle()) {
    const since = firstSeen.get(reason) ?? foregroundClock.now();
    firstSeen.set(reason, since);
    if (foregroundClock.now() - since > timeoutMs) throw new Error(`after ${formatDuration(timeoutMs)}, ${reason}`);
    narrator.waiting(reason);
    await sleep(foregroundClock, POLL_MS);
  }
}
