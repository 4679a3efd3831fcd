// Names what is wrong with a replica that serves no read, from how far its probes got. It does no I/O.
import type { ReadKind } from "./probe.js";

export type Symptom = "silent host" | "frozen process" | "lost large packets" | "server errors" | "slow reads";

export interface Observations {
  readonly readKind: ReadKind;
  readonly hostAnswers: boolean;
  readonly failsEverything: boolean;
  /** A ping is late, and not yet unanswered, for as long as the replica's recent probes give reason to wait. */
  readonly ping: "unanswered" | "late" | "prompt";
  /** A new connection's TLS handshake is overdue, and none has finished. The server's certificate takes a large packet. */
  readonly areHandshakesStuck: boolean;
}

export function symptomOf({ readKind, hostAnswers, failsEverything, ping, areHandshakesStuck }: Observations): Symptom {
  if (!hostAnswers) return "silent host";
  if (failsEverything) return "server errors";
  if (ping === "unanswered") return "frozen process";
  // A large read is sent only just after a small one was served.
  return ping === "prompt" && (areHandshakesStuck || readKind === "large read") ? "lost large packets" : "slow reads";
}

export function mayBeOverload(symptom: Symptom): boolean {
  return symptom === "slow reads";
}

/** An apiserver that has lost etcd still answers everything but reads. */
export function mayBeEtcd(symptom: Symptom): boolean {
  return symptom === "slow reads" || symptom === "server errors";
}

export const LOST_LARGE_PACKETS = "large packets from it seem to be lost, so check the MTU of the path to it";

/** `status` shows this for as long as the replica is down, so it is in the past tense. */
export function describeSymptom(symptom: Symptom, readKind: ReadKind, time: string): string {
  if (symptom === "lost large packets")
    return `it had answered a ping at once, but had sent no large answer for ${time}: ${LOST_LARGE_PACKETS}`;
  if (symptom === "server errors") return `it had answered every request with an error for ${time}`;
  const how = readKind === "read" ? "" : " on a new connection";
  if (symptom === "frozen process")
    return `it had answered no read and no ping${how} for ${time}, although its host answered`;
  if (symptom === "slow reads") return `it had served no read${how} for ${time}, although its host answered`;
  return `its host had answered nothing${how} for ${time}`;
}
