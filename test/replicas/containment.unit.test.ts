// Which evidence proves that a replica alone fails a webhook, and what the controller then does.
import fc from "fast-check";
import { expect, test } from "vitest";
import { HOUR, MINUTE, SECOND } from "../../src/base/time/clock.js";
import { WebhookEvidence } from "../../src/replicas/compare/webhooks.js";
import { type JudgedReplica, planContainment } from "../../src/replicas/contain/decide.js";
import { SEEDED } from "../support/scratch.js";

const FAULT = { topic: "webhooks", subject: "validating guard", reason: "it fails" } as const;

/** A round is the calls between two samples, each as its replica and whether it got an answer. */
function provenIn(rounds: readonly (readonly (readonly [number, boolean])[])[]) {
  const evidence = new WebhookEvidence();
  const counts = [0, 1, 2].map(() => ({ answered: 0, failed: 0 }));
  return [[], ...rounds].flatMap((calls, round) => {
    for (const [replica, isAnswered] of calls) counts[replica]![isAnswered ? "answered" : "failed"]++;
    const sample = counts.map((count, index) => ({
      ...{ name: `cp-${index}`, address: `cp-${index}` },
      metrics: { value: { startedAt: 0, webhooks: new Map([[FAULT.subject, { ...count }]]) } },
    }));
    evidence.take(sample, round * 3 * SECOND);
    return evidence.proven.map(({ replica }) => replica.name);
  });
}

const traffic = fc.array(fc.array(fc.nat(2), { maxLength: 5 }), { minLength: 3, maxLength: 12 });

test("a webhook that stops for all and comes back proves nothing, however the writes and the samples fall", () => {
  const property = fc.property(traffic, fc.nat(30), fc.nat(30), (rounds, from, length) => {
    let call = 0;
    const isUp = () => ++call <= from || call > from + length;
    expect(provenIn(rounds.map((calls) => calls.map((replica) => [replica, isUp()] as const)))).toEqual([]);
  });
  fc.assert(property, { ...SEEDED, numRuns: 2000 });
});

test("only a replica that is cut off is ever named, and with writes on all it is within three rounds", () => {
  const outcomes = (rounds: number[][]) =>
    provenIn(rounds.map((calls) => calls.map((replica) => [replica, replica !== 2] as const)));
  fc.assert(
    fc.property(traffic, (rounds) => outcomes(rounds).every((name) => name === "cp-2")),
    SEEDED,
  );
  expect([
    outcomes([
      [0, 2],
      [0, 2],
      [0, 2],
    ]),
    outcomes([
      [2, 2],
      [2, 2],
      [2, 2],
      [2, 2],
    ]),
  ]).toEqual([["cp-2"], []]);
});

test("a webhook that was down for all, and comes back for all but one, proves that one wrong", () => {
  const round = (isUp: boolean) => [0, 1, 2].map((replica) => [replica, isUp && replica !== 2] as const);
  expect(provenIn([false, false, true, true].map(round))).toEqual(["cp-2"]);
});

test("it drains at most a minority, never the last fit replica, and ends no drain but its own", () => {
  const record = fc.record({
    since: fc.constant(new Date(0).toISOString()),
    trials: fc.nat(9),
    isOnTrial: fc.boolean(),
  });
  const replica = fc.record({
    ...{ isReady: fc.boolean(), isDrained: fc.boolean(), isInMaintenance: fc.boolean() },
    record: fc.option(
      record.map((each) => ({ ...FAULT, ...each })),
      { nil: undefined },
    ),
    fault: fc.constantFrom(FAULT, undefined),
    recordedFault: fc.constantFrom("cured", "lasts", "unknown" as const),
  });
  const property = fc.property(
    fc.array(replica, { minLength: 1, maxLength: 7 }),
    fc.boolean(),
    fc.nat(2 * HOUR),
    (drawn, isOn, now) => {
      const replicas = drawn.map((each, index) => ({ ...each, name: `cp-${index}` }));
      const { changes } = planContainment(replicas, isOn, now);
      const after = replicas.map((each) => ({
        ...each,
        wasDrained: each.isDrained,
        isDrained: changes.find(({ name }) => name === each.name)?.drained ?? each.isDrained,
      }));
      const added = after.filter(({ isDrained, wasDrained }) => isDrained && !wasDrained);
      expect(added.filter(({ fault }) => !fault || !isOn)).toEqual([]);
      if (added.length > 0) {
        expect(2 * after.filter(({ isDrained }) => isDrained).length).toBeLessThan(replicas.length);
        expect(after.some(({ isReady, isDrained, fault }) => isReady && !isDrained && !fault)).toBe(true);
      }
      const ended = after.filter(({ isDrained, wasDrained }) => !isDrained && wasDrained);
      expect(ended.filter(({ record, isInMaintenance }) => record?.isOnTrial !== false || isInMaintenance)).toEqual([]);
    },
  );
  fc.assert(property, { ...SEEDED, numRuns: 2000 });
});

test("a replica that fails every trial waits twice as long each time, up to an hour", () => {
  const sound = (name: string): JudgedReplica => ({
    ...{ name, isReady: true, isDrained: false, isInMaintenance: false },
    ...{ record: undefined, fault: undefined, recordedFault: "unknown" },
  });
  let bad = sound("cp-3");
  const pauses = [];
  for (let now = 0; pauses.length < 8; now += MINUTE) {
    const [change] = planContainment(
      [sound("cp-1"), sound("cp-2"), { ...bad, fault: bad.isDrained ? undefined : FAULT }],
      true,
      now,
    ).changes;
    if (change?.event?.reason === "OnTrial") pauses.push((now - Date.parse(bad.record!.since)) / MINUTE);
    if (change) bad = { ...bad, isDrained: change.drained, record: change.record ?? undefined };
  }
  expect(pauses).toEqual([1, 2, 4, 8, 16, 32, 60, 60]);
});

test("an idle webhook is in doubt if a replica has only ever failed to call it, and not for failures that all have outlived", () => {
  const doubtsOf = (...answers: number[]) => {
    const evidence = new WebhookEvidence();
    const sample = answers.map((answered, index) => ({
      ...{ name: `cp-${index}`, address: `cp-${index}` },
      metrics: { value: { startedAt: 0, webhooks: new Map([[FAULT.subject, { answered, failed: 3 }]]) } },
    }));
    evidence.take(sample, 0);
    return evidence.describeDoubts();
  };
  expect([doubtsOf(0, 0, 0), doubtsOf(0, 5, 0), doubtsOf(5, 5, 5)]).toEqual([
    [expect.stringMatching(/from cp-0, cp-1, cp-2 has failed; --probe/)],
    [expect.stringMatching(/from cp-0, cp-2 has failed/)],
    [],
  ]);
});
