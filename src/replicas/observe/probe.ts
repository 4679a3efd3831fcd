// Probes one member of the list: first with a TLS handshake, and then with /readyz.
import { describeUnready, failingChecks } from "../../api/readyz.js";
import { TransportError } from "../../api/transport-error.js";
import { messageOf } from "../../base/errors.js";
import { TimeoutError } from "../../base/signals.js";
import { SECOND } from "../../base/time/clock.js";
import { formatDuration } from "../../base/time/duration.js";
import type { ReplicaState } from "../report.js";
import { type Certificate, type DirectClient, HANDSHAKE_TIMEOUT_MS } from "./direct-client.js";

/** An apiserver gives its own etcd check 2 s. */
const READYZ_TIMEOUT_MS = 3 * SECOND;

export interface ProbeFindings {
  readonly state: ReplicaState;
  /** The reason says why the replica is not ready, and is empty if it is. */
  readonly reason: string;
  /** The replica answers 401 to our credentials. */
  readonly rejectsCredentials: boolean;
  /** /readyz has answered 200. A replica that answers 403 counts as ready too, although it may only be starting. */
  readonly hasPassed: boolean;
  readonly certificate: Certificate | undefined;
  /** The replica gives this as its own address, in `serverAddressByClientCIDRs` of /api. */
  readonly advertised: string | undefined;
}

export async function probeReplica(client: DirectClient): Promise<ProbeFindings> {
  const unanswered = { rejectsCredentials: false, hasPassed: false, certificate: undefined, advertised: undefined };
  let certificate: Certificate;
  try {
    certificate = await client.certificate();
  } catch (error) {
    return {
      ...unanswered,
      state: "unreachable",
      reason: describeFailure(error, "a TLS handshake", HANDSHAKE_TIMEOUT_MS),
    };
  }
  try {
    return { certificate, ...(await readReadiness(client)) };
  } catch (error) {
    const state = error instanceof TransportError && error.failure === "untrusted" ? "untrusted" : "unreachable";
    return { ...unanswered, certificate, state, reason: describeFailure(error, "GET /readyz", READYZ_TIMEOUT_MS) };
  }
}

async function readReadiness(client: DirectClient): Promise<Omit<ProbeFindings, "certificate">> {
  const options = { timeoutMs: READYZ_TIMEOUT_MS };
  const [first, root] = await Promise.all([
    client.request("/readyz", options),
    client.readJson<{ serverAddressByClientCIDRs?: { serverAddress: string }[] }>("/api", "get /api", options),
  ]);
  const rejectsCredentials = first.status === 401;
  const { status, body } = rejectsCredentials
    ? await client.request("/readyz", { ...options, anonymously: true })
    : first;
  const isReady = status < 500;
  return {
    state: isReady ? "ready" : "unready",
    reason: isReady ? "" : describeUnready(status, failingChecks(body)),
    rejectsCredentials,
    hasPassed: status === 200,
    advertised: root.value?.serverAddressByClientCIDRs?.[0]?.serverAddress,
  };
}

function describeFailure(error: unknown, step: string, timeoutMs: number): string {
  return error instanceof TimeoutError
    ? `did not answer ${step} within ${formatDuration(timeoutMs)}`
    : messageOf(error);
}
