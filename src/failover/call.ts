// A call from start to finish: passes over the replicas, the pauses between them, and the deadline.
import { type OutgoingHttpHeaders, STATUS_CODES } from "node:http";
import { TransportError } from "../api/transport-error.js";
import { SECOND } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import { ConfigError, messageOf } from "../base/errors.js";
import type { Replica } from "../apiservers/health/replica.js";
import { ApiError, OutcomeUnknownError, type Status, UnavailableError } from "../api/errors.js";
import type { FailoverClient } from "./client.js";
import { type ApiResponse, type Call, describe, type NoResponse, HedgedRequest } from "./hedged-request.js";
import { isPassedOn } from "../api/request-path.js";
import { backOffMs, pause, AbortScope, unlessAborted } from "../base/signals.js";

/** As much of a refusal that is not a Status as belongs in a message. */
const MAX_QUOTED_CHARS = 300;

export interface CallLimits {
  readonly signal?: AbortSignal | undefined;
  readonly timeoutMs: number;
  /** For each request of a list or a watch, such as those that impersonate a user. */
  readonly headers?: OutgoingHttpHeaders;
}

/** Resolves to the final answer, whatever its status. */
export async function perform(
  client: FailoverClient,
  call: Call,
  { signal: outer, timeoutMs }: CallLimits,
): Promise<ApiResponse> {
  const scope = new AbortScope(outer, client.closed);
  const { signal } = scope;
  const deadline = performance.now() + timeoutMs;
  let failures: NoResponse["failures"] = new Map();
  const rejecting = new Set<Replica>();
  let rejection: ApiResponse | undefined;
  const timer = setTimeout(() => scope.abort(unavailable(client, call, timeoutMs, failures)), timeoutMs);

  try {
    for (let pass = 0, renewed = false; ; pass++) {
      const identity = await unlessAborted(client.currentIdentity(), signal);
      const sentAt = performance.now();
      const result = await new HedgedRequest(client, identity, call, signal, rejecting).result;
      if ("failures" in result) {
        if (rejection) return rejection;
        failures = result.failures;
        refuseIfUntrusted(failures);
        await pause(backOffMs(pass), signal);
        continue;
      }
      const { status, replica } = result;
      client.noteAnswer({ method: call.method, status, address: replica.address, tookMs: performance.now() - sentAt });
      // Behind a proxy path the answer is somebody else's, and promises nothing about what was done.
      if (isPassedOn(call.path)) return result;
      if (status === 401 && !renewed) {
        renewed = true;
        client.rejected(identity);
        if ((await unlessAborted(client.currentIdentity(), signal)) !== identity) continue;
      }
      // One replica with the wrong keys rejects what the others accept, and a rejected request was not acted on.
      if (status === 401) {
        rejection = result;
        rejecting.add(replica);
        client.noteOutrun(replica);
        const mayServe = ({ state }: Replica): boolean => state === "healthy" || state === "unchecked";
        if (client.replicas().some((other) => mayServe(other) && !rejecting.has(other))) continue;
      }
      const waitMs = askedToWaitMs(client, result);
      if (waitMs === undefined || performance.now() + waitMs >= deadline) return result;
      await pause(waitMs + backOffMs(pass), signal);
    }
  } finally {
    clearTimeout(timer);
    scope.release();
  }
}

/** Like `perform`, but an answer that is not a success is thrown. */
export async function succeed(client: FailoverClient, call: Call, limits: CallLimits): Promise<ApiResponse> {
  const answer = await perform(client, call, limits);
  if (answer.status < 300) return answer;
  const error = new ApiError(describe(call), statusOf(answer), answer.replica.address);
  // An apiserver that times out waiting for etcd answers 500 or 504, and etcd may go on to commit.
  const mayHaveActed = answer.delivered && answer.status >= 500 && !wasTurnedAway(answer);
  throw mayHaveActed ? new OutcomeUnknownError(describe(call), error.replica, error) : error;
}

/** These are sent before a request is acted on, so even a write may be repeated. */
function wasTurnedAway({ status, response }: ApiResponse): boolean {
  return (status === 429 || status === 503) && response.headers["retry-after"] !== undefined;
}

function askedToWaitMs(client: FailoverClient, answer: ApiResponse): number | undefined {
  const { replica, status, response, delivered } = answer;
  const header = response.headers["retry-after"];
  if (header === undefined || !(wasTurnedAway(answer) || (status >= 500 && !delivered))) return undefined;
  // A replica that is shutting down asks for 5 s, but speaks only for itself.
  if (
    /shutting down/.test(answer.body.toString()) &&
    client.replicas().some((other) => other !== replica && other.state === "healthy")
  ) {
    client.noteOutrun(replica);
    replica.recheck();
    return 0;
  }
  return /^\d+$/.test(header) ? Number(header) * SECOND : Math.max(0, Date.parse(header) - Date.now() || SECOND);
}

function statusOf({ status: code, body }: ApiResponse): Status {
  try {
    const parsed = JSON.parse(body.toString()) as Status & { kind?: string };
    if (parsed.kind === "Status") return { ...parsed, code };
  } catch {
    // Errors from outside the API's own handlers are plain text.
  }
  return { code, message: body.toString().trim().slice(0, MAX_QUOTED_CHARS) || STATUS_CODES[code] };
}

/** Waiting will not mend a wrong CA. */
function refuseIfUntrusted(failures: NoResponse["failures"]): void {
  const errors = [...failures.values()];
  if (errors.length === 0 || !errors.every((error) => error instanceof TransportError && error.failure === "untrusted"))
    return;
  throw new ConfigError(
    `no apiserver has a certificate that the kubeconfig's CA and tls-server-name accept: ${listFailures(failures)}`,
  );
}

function unavailable(
  client: FailoverClient,
  call: Call,
  timeoutMs: number,
  failures: NoResponse["failures"],
): UnavailableError {
  const states = client.pool.picker.order.map(({ address, state }) => `${address} is ${state}`).join(", ");
  const cause = listFailures(failures) || states || "no server's name has resolved";
  return new UnavailableError(`${describe(call)} got no answer in ${formatDuration(timeoutMs)} (${cause})`);
}

function listFailures(failures: NoResponse["failures"]): string {
  return [...failures].map(([{ address }, error]) => `${address}: ${messageOf(error)}`).join("; ");
}
