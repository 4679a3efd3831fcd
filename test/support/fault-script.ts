// Random sequences of changes and faults, for the model of a control plane.
import fc from "fast-check";
import { SECOND } from "../../src/base/time/clock.js";
import { type ControlPlaneModel, type Fault, FAULTS } from "./apiserver-model.js";

/** One name is not ASCII, so that a stream is sometimes split inside a character. */
const name = fc.constantFrom("a", "b", "c", "d", "zürich-東京");
const replica = fc.constantFrom(0, 1, 2, "all" as const);
/** Most steps fall within one request, and some outlast a timeout. */
const pauseMs = fc.oneof(
  { weight: 3, arbitrary: fc.nat(8) },
  { weight: 2, arbitrary: fc.nat(SECOND) },
  { weight: 1, arbitrary: fc.nat(20 * SECOND) },
);

export function faultScript(faults: readonly Fault[] = FAULTS) {
  const step = fc.oneof(
    { weight: 3, arbitrary: fc.record({ do: fc.constantFrom("put", "put", "delete"), name }) },
    { weight: 3, arbitrary: fc.record({ do: fc.constant("fault"), replica, fault: fc.constantFrom(...faults) }) },
    { weight: 1, arbitrary: fc.record({ do: fc.constantFrom("reset streams", "blackhole streams"), replica }) },
    { weight: 1, arbitrary: fc.record({ do: fc.constant("compact") }) },
  );
  return fc.array(fc.tuple(step, pauseMs), { maxLength: 25, size: "max" });
}

export type FaultScript = ReturnType<typeof faultScript> extends fc.Arbitrary<infer Script> ? Script : never;

/** Plays the script, and then ends every fault. */
export async function play(plane: ControlPlaneModel, script: FaultScript, beforeEachStep = () => {}) {
  for (const [step, ms] of script) {
    beforeEachStep();
    if ("name" in step) plane.etcd[step.do](step.name);
    else if (!("replica" in step)) plane.etcd.compact();
    else {
      for (const each of step.replica === "all" ? plane.replicas : [plane.replicas[step.replica]!]) {
        if (step.do === "fault") each.set(step.fault);
        else if (step.do === "reset streams") each.resetStreams();
        else each.blackholeStreams();
      }
    }
    await plane.clock.run(ms);
  }
  plane.setAll("none");
}
