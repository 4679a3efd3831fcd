// A plan is the difference between what was observed and what is desired. Nothing has to be remembered for a command to run twice,
// or to go on after it was killed: the next plan holds whatever is left.
import { messageOf } from "../base/errors.js";
import type { Clock } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import { pollUntilClear } from "../base/time/poll.js";

/** A person is watching, and each look costs one small request. */
const POLL_MS = 250;

/** `Ports` is all that an action can reach, so making one does no I/O. */
export interface Action<Ports> {
  /** The summary is in the imperative, as in "restart kubelet.service". */
  readonly summary: string;
  readonly diff?: string;
  apply(ports: Ports): Promise<unknown>;
}

/** The operator must run this, and then our command again. */
export interface Instruction {
  readonly where: string;
  readonly command: string;
  readonly purpose: string;
}

export interface ChangePlan<Ports> {
  /** Each is a cause and then a remedy. Only --force goes on past one. */
  readonly obstacles?: readonly string[];
  readonly warnings?: readonly string[];
  /** The critical actions move a node's connection to the API. If one fails, the node is put back. */
  readonly critical?: readonly Action<Ports>[];
  readonly actions: readonly Action<Ports>[];
  readonly instructions?: readonly Instruction[];
  readonly notes?: readonly string[];
}

/** Each list of the result holds the parts' entries, in the parts' order. */
export function joinPlans<Ports>(...parts: readonly Partial<ChangePlan<Ports>>[]): ChangePlan<Ports> {
  return {
    obstacles: parts.flatMap(({ obstacles = [] }) => obstacles),
    warnings: parts.flatMap(({ warnings = [] }) => warnings),
    critical: parts.flatMap(({ critical = [] }) => critical),
    actions: parts.flatMap(({ actions = [] }) => actions),
    instructions: parts.flatMap(({ instructions = [] }) => instructions),
    notes: parts.flatMap(({ notes = [] }) => notes),
  };
}

export interface Patience {
  readonly clock: Clock;
  waiting(reason: string): void;
}

export interface Narrator extends Pick<Patience, "waiting"> {
  action(action: Pick<Action<never>, "summary" | "diff">): void;
  warn(warning: string): void;
}

export interface PlanOptions {
  readonly dryRun: boolean;
  readonly force: boolean;
  readonly narrator: Narrator;
}

export interface PlanOutcome extends Required<Pick<ChangePlan<never>, "instructions" | "notes">> {
  /** `reached` says what is true now, if that is not the command's usual goal. */
  readonly reached?: string;
}

/** `planReturn` gives the actions that put the node back. */
export async function carryOut<Ports>(
  plan: ChangePlan<Ports>,
  ports: Ports,
  { dryRun, force, narrator }: PlanOptions,
  planReturn: () => Promise<readonly Action<Ports>[]> = async () => [],
): Promise<PlanOutcome> {
  const { obstacles = [], warnings = [], critical = [], actions, instructions = [], notes = [] } = plan;
  if (obstacles.length > 0 && !force)
    throw new Error(`${obstacles.join("\n")}\nNothing was changed. To go on all the same, give --force`);
  for (const warning of [...obstacles, ...warnings]) narrator.warn(warning);

  const applyAll = async (all: readonly Action<Ports>[]): Promise<void> => {
    for (const action of all) {
      narrator.action(action);
      if (!dryRun) await action.apply(ports);
    }
  };
  const putBack = async (): Promise<string> => {
    const back = await planReturn();
    if (back.length === 0) return "Nothing was changed.";
    narrator.warn("that failed, so the node is being put back");
    await applyAll(back);
    return "The node was put back as it was.";
  };
  await applyAll(critical).catch(async (error: unknown) => {
    const outcome = await putBack().catch(
      (failure: unknown) => `The node could not be put back: ${messageOf(failure)}`,
    );
    throw new Error(`${messageOf(error)}\n${outcome}`);
  });
  await applyAll(actions);
  return { instructions, notes };
}

/** `look` resolves to undefined once the wait is over. Each new obstacle, such as a rollout's next count, gets the whole timeout. */
export async function waitUntil(
  look: () => Promise<string | undefined>,
  timeoutMs: number,
  { clock, waiting }: Patience,
  intervalMs: number = POLL_MS,
): Promise<void> {
  const deadlines = new Map<string, number>();
  const deadline = (obstacle: string): number => {
    if (!deadlines.has(obstacle)) deadlines.set(obstacle, clock.now() + timeoutMs);
    return deadlines.get(obstacle) ?? 0;
  };
  const obstacle = await pollUntilClear(look, { clock, intervalMs, deadline, onWaiting: waiting });
  if (obstacle !== undefined) throw new Error(`after ${formatDuration(timeoutMs)}, ${obstacle}`);
}
