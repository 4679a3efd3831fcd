// The pure transitions of a replica's health, under any sequence of events.
import fc from "fast-check";
import { expect, test } from "vitest";
import type { ProbeResult } from "../../src/apiservers/health/probe.js";
import { assessmentOf, type ReplicaHealth, uncheckedHealth } from "../../src/apiservers/health/state.js";
import {
  type HealthEffect,
  type HealthEvent,
  type PoolView,
  transition,
} from "../../src/apiservers/health/transitions.js";
import { SECOND } from "../../src/base/time/clock.js";
import { SEEDED } from "../support/scratch.js";

const KINDS = [
  "served",
  "busy",
  "unready",
  "shutting down",
  "failed",
  "silent",
  "refused",
  "untrusted",
  "unauthorized",
  "inconclusive",
];
const result = fc.record({
  kind: fc.oneof(fc.constantFrom("served", "refused"), fc.constantFrom(...KINDS)),
  detail: fc.constant("why"),
  confirmAfterMs: fc.constant(SECOND),
  failingForMs: fc.constantFrom(0, 2 * SECOND),
}) as fc.Arbitrary<ProbeResult>;
const id = fc.constantFrom(1, 1, 1, 2);
const is = <T extends string>(type: T) => fc.constant(type);
const anyEvent: fc.Arbitrary<HealthEvent> = fc.oneof(
  {
    weight: 3,
    arbitrary: fc.record({
      type: is("probe sent"),
      id,
      kind: fc.constantFrom("readiness", "read", "large read"),
      stretch: fc.constant(1),
    }),
  },
  { weight: 3, arbitrary: fc.record({ type: is("probe answered"), id, result }) },
  fc.record({ type: fc.constantFrom("probe overdue", "recheck wanted", "etcd port closed", "read served") }),
  fc.record({ type: is("slow"), since: fc.constant(0) }),
  fc.record({ type: is("suspected"), reason: fc.constant("slow") }),
  fc.record({ type: is("detection answered"), result }),
  fc.record({
    type: is("ejected"),
    reason: fc.constant("silent"),
    symptom: fc.constant("silent host"),
    isOverloaded: fc.boolean(),
    mustServe: fc.constantFrom("read", "large read"),
  }),
);
const flag = fc.boolean();
const anyView = fc.record({ isInUse: flag, hasConnections: flag, hasProbeBudget: flag, hasAlternative: flag });
const FROM_DETECTION = ["suspected", "detection answered", "ejected"];

interface Step {
  readonly before: ReplicaHealth;
  readonly after: ReplicaHealth;
  readonly event: HealthEvent;
  readonly effects: HealthEffect["type"][];
  readonly now: number;
  readonly hasAlternative: boolean;
}

function stepsOf(script: [HealthEvent, Omit<PoolView, "now">, pauseMs: number][]): Step[] {
  const steps: Step[] = [];
  let [before, now] = [uncheckedHealth(0), 0];
  for (const [event, view, pauseMs] of script) {
    if (FROM_DETECTION.includes(event.type) && !before.detection) continue;
    now += pauseMs;
    // A transition that changed its argument would throw.
    const { health: after, effects = [] } = transition(Object.freeze(before), event, { ...view, now });
    steps.push({ before, after, event, effects: effects.map(({ type }) => type), now, ...view });
    before = after;
  }
  return steps;
}

const anyPauseMs = fc.constantFrom(1, 1, 2 * SECOND, 100 * SECOND);
const anyScript = fc.array(fc.tuple(anyEvent, anyView, anyPauseMs), { maxLength: 60, size: "max" });
const STEPS = fc.sample(anyScript, { ...SEEDED, numRuns: 400 }).flatMap(stepsOf);

/** Checks every step to which `applies`, and fails if there was none. */
function forEachStep(applies: (step: Step) => boolean, check: (step: Step) => void) {
  const steps = STEPS.filter(applies);
  expect(steps.length).toBeGreaterThan(0);
  steps.forEach(check);
}

const stateOf = (health: ReplicaHealth) => assessmentOf(health).state;

test("without an ejection, connections are reset only on evidence or after a wait, and only while another replica is there", () => {
  forEachStep(
    ({ effects, event }) => effects.includes("reset connections") && event.type !== "ejected",
    ({ before, event, now, hasAlternative }) => {
      const waitMs = { stopped: event.type === "etcd port closed" ? 0 : 60 * SECOND, unauthorized: SECOND }[
        stateOf(before)
      ];
      expect([now - before.since >= waitMs, hasAlternative]).toEqual([true, true]);
    },
  );
});

test("an ejected replica becomes healthy only by serving a read promptly", () => {
  forEachStep(
    ({ before, after }) => before.mustServe !== undefined && stateOf(after) === "healthy",
    ({ before, event, now }) => {
      expect([before.probe?.kind, event]).toMatchObject([
        expect.stringMatching(/read$/),
        { result: { kind: "served" } },
      ]);
      expect(now - before.probe!.sentAt).toBeLessThan(2.3 * SECOND);
    },
  );
});

test("a first probe that is served makes a replica healthy, however slow it was", () => {
  forEachStep(
    ({ before: { established, detection, probe }, event }) =>
      established.state === "unchecked" &&
      detection !== undefined &&
      event.type === "probe answered" &&
      event.id === probe?.id &&
      event.result.kind === "served",
    ({ after }) => expect(after.established.state).toBe("healthy"),
  );
});

test("failure detection never runs twice at once", () => {
  forEachStep(
    ({ effects }) => effects.includes("start detection"),
    ({ before, after, event }) =>
      expect([!before.detection || event.type === "detection answered", after.detection]).toEqual([
        true,
        { readKind: expect.any(String) },
      ]),
  );
});

test("the answer to a probe that was given up changes nothing", () => {
  forEachStep(
    ({ before, event }) => event.type === "probe answered" && event.id !== before.probe?.id,
    ({ before, after, effects }) => expect([after === before, effects]).toEqual([true, []]),
  );
});

test("a probe that this machine could not send says nothing about the replica", () => {
  forEachStep(
    ({ event }) => "result" in event && event.result.kind === "inconclusive",
    ({ before, after }) => expect(after.established).toEqual(before.established),
  );
});

test("`since` is the time of the last change of state", () => {
  forEachStep(
    () => true,
    ({ before, after, now }) => expect(after.since).toBe(stateOf(after) === stateOf(before) ? before.since : now),
  );
});
