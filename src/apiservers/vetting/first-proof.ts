import { type Clock, SECOND, Timer } from "../../base/time/clock.js";
import type { Picker } from "../picker/picker.js";
import type { ClusterProofs } from "./cluster-proofs.js";

/** A proof takes five round trips from a cold start. Past this, a call may as well make its own attempt. */
const FIRST_PROOF_MS = 2 * SECOND;
/** Once one replica has proved itself, another that has not within this time is probably down. */
const STRAGGLER_MS = 100;

/** Resolves once the first replica in line is known to be ours, or waiting for that is of no use. */
export function untilFirstProof(picker: Picker, proofs: ClusterProofs, clock: Clock): Promise<void> {
  return new Promise((resolve) => {
    const deadline = new Timer(clock);
    let hasProof = false;
    const finish = (): void => {
      deadline.clear();
      proofs.off("reviewed", look);
      resolve();
    };
    const look = (): void => {
      const [first, second] = picker.order;
      // The seeds' names have yet to resolve.
      if (!first) return;
      const isSettled = proofs.isProven(first) || proofs.isExcused(first);
      if (!second || isSettled || !picker.order.some((each) => proofs.isAwaited(each))) return finish();
      if (hasProof || !picker.order.some((each) => proofs.isProven(each))) return;
      hasProof = true;
      deadline.set(STRAGGLER_MS, finish);
    };
    deadline.set(FIRST_PROOF_MS, finish);
    proofs.on("reviewed", look);
    look();
  });
}
