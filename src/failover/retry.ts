// A call from start to finish: passes over the replicas, the pauses between them, and the deadline.
import { ApiError, OutcomeUnknownError, UnavailableError } from "../api/errors.js";
import { retryAdviceOf, statusOf, wasRefusedBeforeStorage } from "../api/refusal.js";
import { isPassedOn, parameterOf } from "../api/request-path.js";
import { TransportError } from "../api/transport-error.js";
import { warningsIn } from "../api/warnings.js";
import type { Replica } from "../apiservers/health/replica.js";
import { mayServe } from "../apiservers/picker/order.js";
import { ConfigError, messageOf } from "../base/errors.js";
import { AbortScope, unlessAborted } from "../base/signals.js";
import { type Backoff, backoffMs } from "../base/time/backoff.js";
import { SECOND, sleep } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import { type ApiResponse, type Call, type CallLimits, describeCall, type NoResponse } from "./call.js";
import type { FailoverClient } from "./client.js";
import { HedgedRequest } from "./hedged-request.js";

/** The pause after a pass in which no replica responded. A lone apiserver that restarts is found within a second. */
const PASS_BACKOFF: Backoff = { firstMs: 25, maxMs: SECOND, spread: 0.5 };

/** Resolves to the final response, whatever its status. A 401 or 403 is retried until a replica that is ready has given it. */
export async function perform(
  client: FailoverClient,
  call: Call,
  { signal: outer, timeoutMs, onRetry }: CallLimits,
): Promise<ApiResponse> {
  const { clock, random, credentials } = client;
  const scope = new AbortScope(outer, client.closed);
  const { signal } = scope;
  const deadline = clock.now() + timeoutMs;
  let failures: NoResponse["failures"] = new Map();
  /** Each replica's 401, oldest first. */
  const rejections = new Map<Replica, ApiResponse>();
  const mayBeAcceptedElsewhere = (): boolean =>
    client.replicas().some((other) => mayServe(other.state) && !rejections.has(other));
  const cancelDeadline = clock.after(timeoutMs, () => scope.abort(unavailable(client, call, timeoutMs, failures)));

  try {
    for (let pass = 0, renewed = false; ; pass++) {
      const identity = await unlessAborted(credentials.current(), signal);
      const sentAt = clock.now();
      const excluded = { has: (replica: Replica) => rejections.has(replica) || isAvoided(client, call, replica) };
      const result = await new HedgedRequest(client, identity, call, signal, excluded).result;
      if ("failures" in result) {
        const rejection = [...rejections.values()].at(-1);
        if (rejection) return rejection;
        failures = result.failures;
        refuseIfUntrusted(failures);
        onRetry?.(new UnavailableError(`${describeCall(call)} got no answer (${whyUnanswered(client, failures)})`));
        await sleep(clock, backoffMs(PASS_BACKOFF, pass, random), signal);
        continue;
      }
      const { status, replica } = result;
      client.onCall?.({ method: call.method, status, address: replica.address, tookMs: clock.now() - sentAt });
      // A refused request was not acted on, so even a write may be repeated.
      if (result.isDoubtfulRefusal) {
        const rejection = [...rejections.values()].at(-1);
        if (rejection && !mayBeAcceptedElsewhere()) return rejection;
        failures = new Map([...failures, [replica, doubtAbout(result)]]);
        client.deprioritise(replica);
        replica.recheck();
        onRetry?.(new UnavailableError(`${describeCall(call)} got no answer (${listFailures(failures)})`));
        await sleep(clock, backoffMs(PASS_BACKOFF, pass, random), signal);
        continue;
      }
      // Behind a proxy path the response is a pod's or a node's, and promises nothing about what was done.
      if (isPassedOn(call.path)) return result;
      if (status === 401 && !renewed) {
        renewed = true;
        credentials.rejected(identity);
        if ((await unlessAborted(credentials.current(), signal)) !== identity) continue;
      }
      // One replica with the wrong keys rejects what the others accept, and a rejected request was not acted on.
      if (status === 401) {
        rejections.set(replica, result);
        client.deprioritise(replica);
        if (mayBeAcceptedElsewhere()) continue;
      }
      const waitMs = waitBeforeRetryMs(client, result);
      if (waitMs === undefined || clock.now() + waitMs >= deadline) return result;
      onRetry?.(errorIn(result, call));
      await sleep(clock, waitMs + backoffMs(PASS_BACKOFF, pass, random), signal);
    }
  } finally {
    cancelDeadline();
    scope.release();
  }
}

/** Like `perform`, but a response that is not a success is thrown. */
export async function succeed(client: FailoverClient, call: Call, limits: CallLimits): Promise<ApiResponse> {
  const result = await perform(client, call, limits);
  // A listener that throws must not make a write that was applied look like one that failed.
  const { onWarning } = limits;
  if (onWarning) for (const text of warningsIn(result.response.headers)) queueMicrotask(() => onWarning(text));
  if (result.status < 300) return result;
  const error = errorIn(result, call);
  throw mayHaveActed(call, result, error) ? new OutcomeUnknownError(describeCall(call), error.replica, error) : error;
}

/** An apiserver that times out waiting for etcd answers 500 or 504, and etcd may go on to commit. */
function mayHaveActed({ path }: Call, result: ApiResponse, { status }: ApiError): boolean {
  if (!result.delivered || result.status < 500 || wasTurnedAway(result)) return false;
  return isPassedOn(path) || (parameterOf(path, "dryRun") !== "All" && !wasRefusedBeforeStorage(status));
}

function isAvoided(client: FailoverClient, { avoid }: Call, replica: Replica): boolean {
  return avoid !== undefined && avoid.has(replica) && client.hasHealthyReplicaBesides(avoid);
}

function errorIn({ status, body, replica }: ApiResponse, call: Call): ApiError {
  return new ApiError(describeCall(call), statusOf(status, body), replica.address);
}

function doubtAbout({ status, body }: ApiResponse): Error {
  const { message } = statusOf(status, body);
  return new Error(`it is not known to be ready, so its ${status} was retried${message ? `: ${message}` : ""}`);
}

/** An apiserver sends these responses before it acts on a request, so even a write may be repeated. */
function wasTurnedAway({ status, response }: ApiResponse): boolean {
  return (status === 429 || status === 503) && response.headers["retry-after"] !== undefined;
}

/** Undefined if the response is final. */
function waitBeforeRetryMs(client: FailoverClient, result: ApiResponse): number | undefined {
  const { replica, status, response, body, delivered } = result;
  if (!wasTurnedAway(result) && !(status >= 500 && !delivered)) return undefined;
  const advice = retryAdviceOf(response.headers, body, client.clock.wallTime());
  const hasAlternative = client.replicas().some((other) => other !== replica && other.state === "healthy");
  if (!advice?.isShuttingDown || !hasAlternative) return advice?.afterMs;
  client.deprioritise(replica);
  replica.recheck();
  return 0;
}

/** Waiting will not repair a wrong CA. */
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
  const cause = whyUnanswered(client, failures);
  return new UnavailableError(`${describeCall(call)} got no answer in ${formatDuration(timeoutMs)} (${cause})`);
}

function whyUnanswered(client: FailoverClient, failures: NoResponse["failures"]): string {
  const states = client.picker.order.map(({ address, state }) => `${address} is ${state}`).join(", ");
  return listFailures(failures) || states || "no server's name has resolved";
}

function listFailures(failures: NoResponse["failures"]): string {
  return [...failures].map(([{ address }, error]) => `${address}: ${messageOf(error)}`).join("; ");
}
