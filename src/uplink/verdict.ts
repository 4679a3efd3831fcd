// Whether a replica that has stopped answering should lose its connections. docs/failover.md has the reasoning.

/** A healthy replica answers within this, plus two round trips. Past it, we start asking questions. */
export const DOUBT_MS = 250;
/** A host that answers no SYN for this long is gone. It outlasts the 1 s pause of a live migration. */
export const SILENT_HOST_MS = 1300;
/** A host that does answer gets this long for its process to. It outlasts a long garbage collection or disk stall. */
export const BASE_PATIENCE_MS = 2100;

/** Knocks are reads on new connections, which show whether the host answers SYNs. Six all fail once in a million at 5% loss. */
const KNOCK_INTERVAL_MS = 150;
/** These many must go unanswered after a witness has shown that our own link works. */
const KNOCKS_AFTER_WITNESS = 3;
/** A knock has not gone unanswered until it is this old. */
const KNOCK_AGE_MS = 100;

/** In a duel the suspect and a witness get the same read at the same moment. The suspect has at least this long... */
const DUEL_MS = 600;
/** ...and at least this many times as long as the witness took. */
const DUEL_MARGIN = 4;
/** A witness slower than this is no refuge: the trouble is shared, and moving clients would add to it. */
const WITNESS_LIMIT_MS = 1000;
/** Duels that decide nothing come half as often each time, down to this. */
const MAX_DUEL_INTERVAL_MS = 8000;
/** Under lasting overload, asking more often than this would help to keep it going. */
const FRUGAL_DUEL_INTERVAL_MS = 30_000;
/** /readyz can repeat a stale etcd result for 2 s. A witness that has only that to offer must win twice, this far apart. */
const WEAK_WINS_APART_MS = 2200;

export interface Duel {
  readonly at: number;
  witness?: { readonly name: string; readonly answeredAt: number; readonly throughEtcd: boolean };
}

/** What is known about a replica that has served nothing since `since`. */
export interface Evidence {
  readonly since: number;
  /** When we first asked it ourselves. */
  readonly askedAt: number;
  /** How long it gets if its host answers. */
  patienceMs: number;
  hostAnswers: boolean;
  readonly knocks: number[];
  /** The latest few, oldest first. */
  readonly duels: Duel[];
}

export type Step =
  | { readonly action: "knock" | "duel" }
  | { readonly action: "wait"; readonly until: number }
  | { readonly action: "convict"; readonly witness: string; readonly witnessMs: number };

/** `frugal` says that this node has spent its allowance of requests. */
export function nextStep(evidence: Readonly<Evidence>, now: number, frugal: boolean): Step {
  const verdictAt = evidence.since + (evidence.hostAnswers ? evidence.patienceMs : SILENT_HOST_MS);
  // A duel held long before the verdict is due says nothing about that moment.
  const duels = evidence.duels.filter(({ at }) => at >= verdictAt - DUEL_MS);
  const duel = duels.at(-1);
  const witness = duel && promptWitness(duel);
  const duelAt = (time: number): Step => (now >= time ? { action: "duel" } : { action: "wait", until: time });

  if (!duel || !witness) {
    const step = duelAt(
      duel ? duel.at + duelInterval(duels.length, frugal && evidence.hostAnswers) : verdictAt - DUEL_MS,
    );
    return step.action === "wait" && now < evidence.askedAt + SILENT_HOST_MS
      ? knockUntil(step.until, evidence, now)
      : step;
  }

  const witnessMs = witness.answeredAt - duel.at;
  const suspectsLastMoment = duel.at + Math.max(DUEL_MS, DUEL_MARGIN * witnessMs);
  if (now < suspectsLastMoment) return knockUntil(suspectsLastMoment, evidence, now);
  if (!hostIsKnown(evidence, witness.answeredAt, now)) return knockUntil(now + KNOCK_AGE_MS, evidence, now);

  const previous = duels.at(-2);
  const proven = witness.throughEtcd || !evidence.hostAnswers || (previous && promptWitness(previous));
  return proven ? { action: "convict", witness: witness.name, witnessMs } : duelAt(duel.at + WEAK_WINS_APART_MS);
}

function promptWitness({ at, witness }: Duel): Duel["witness"] {
  return witness && witness.answeredAt - at <= WITNESS_LIMIT_MS ? witness : undefined;
}

/** Either the host has answered, or enough knocks have failed while another host could be reached. */
function hostIsKnown({ hostAnswers, knocks }: Readonly<Evidence>, witnessAt: number, now: number): boolean {
  return (
    hostAnswers || knocks.filter((at) => at >= witnessAt && at <= now - KNOCK_AGE_MS).length >= KNOCKS_AFTER_WITNESS
  );
}

function knockUntil(until: number, { hostAnswers, knocks, askedAt }: Readonly<Evidence>, now: number): Step {
  const knockAt = hostAnswers ? Infinity : (knocks.at(-1) ?? askedAt) + KNOCK_INTERVAL_MS;
  return now >= knockAt ? { action: "knock" } : { action: "wait", until: Math.min(until, knockAt) };
}

function duelInterval(held: number, frugal: boolean): number {
  return frugal ? FRUGAL_DUEL_INTERVAL_MS : Math.min(MAX_DUEL_INTERVAL_MS, WITNESS_LIMIT_MS * 2 ** (held - 1));
}
