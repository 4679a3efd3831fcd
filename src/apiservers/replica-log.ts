import type { Log } from "../daemon/log.js";
import type { Replica } from "./health/replica.js";
import { assessmentOf } from "./health/state.js";
import type { Picker } from "./picker/picker.js";

export function describeReplica({ name, address, endpoint }: Replica): string {
  return name === endpoint.host ? address : `${name} (${address})`;
}

export function logFields({ name, address }: Replica): { replica: string; address: string } {
  return { replica: name, address };
}

/** Logs each change of a replica's state. */
export function logReplicas(picker: Picker, log: Log): void {
  picker.on("state", (replica, from) => {
    const { state, reason } = assessmentOf(replica.health);
    // Every replica that comes back is unproven for a moment.
    const level = state === "healthy" || state === "unproven" ? "info" : "warn";
    log[level]({ ...logFields(replica), state, from, reason }, `${describeReplica(replica)} is ${state}: ${reason}`);
  });
  picker.on("removed", (replica) =>
    log.info(logFields(replica), `${describeReplica(replica)} is no longer a known apiserver`),
  );
}
