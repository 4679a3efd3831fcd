// Sends one request with a kubeconfig's new text, before that is saved.
import { Channel } from "../../api/channel.js";
import { TransportError } from "../../api/transport-error.js";
import { formatEndpoint } from "../../base/address.js";
import { TimeoutError } from "../../base/signals.js";
import { SECOND } from "../../base/time/clock.js";
import { Credentials } from "../../kubeconfig/credentials.js";
import { type Context, withoutUser } from "../../kubeconfig/load.js";

/** Ten seconds give the balancer time to get past a replica that has just failed. */
const TEST_REQUEST_TIMEOUT_MS = 10 * SECOND;
const MAX_ANSWER_BYTES = 1024 * 1024;
const SEE_STATUS = "`kubemoor status` shows which apiservers the balancer can reach";

/** With `onlyTls`, no credentials are read or sent, and any answer will do. */
export function testThroughBalancer(context: Context, onlyTls: boolean = false): Promise<void> {
  const remedy = (isRefused: boolean): string => (isRefused ? "start `kubemoor balancer` first" : SEE_STATUS);
  return testServer(context, onlyTls, `through the balancer at ${formatEndpoint(context.server)}`, remedy);
}

/** Tests the server that a revert would go back to. */
export function testOldServer(context: Context, onlyTls: boolean): Promise<void> {
  const remedy = (): string => "bring that address back, or give another with --server";
  return testServer(context, onlyTls, `to ${formatEndpoint(context.server)}`, remedy);
}

async function testServer(
  context: Context,
  onlyTls: boolean,
  route: string,
  remedyFor: (isRefused: boolean) => string,
): Promise<void> {
  if (context.unsupported.length > 0)
    throw new Error(`kubemoor cannot send a test request with it: ${context.unsupported.join("; ")}`);
  const identity = await new Credentials(onlyTls ? withoutUser(context) : context).current();
  const channel = new Channel(context.server, { maxIdleConnections: 1 });
  // Any authenticated user may read /api, and anyone at all /version.
  const path = identity.anonymous ? "/api" : "/version";
  try {
    const limits = { timeoutMs: TEST_REQUEST_TIMEOUT_MS, maxBytes: MAX_ANSWER_BYTES };
    const { status } = await channel.exchange(identity, { path }, limits);
    if (status === 200 || onlyTls) return;
    const remedy = status === 401 || status === 403 ? "check the file's credentials" : remedyFor(false);
    throw new Error(`a request for ${path} ${route} was answered ${status}; ${remedy}`);
  } catch (error) {
    if (!(error instanceof TransportError || error instanceof TimeoutError)) throw error;
    const isRefused = error instanceof TransportError && error.failure === "refused";
    throw new Error(`a request ${route} failed (${error.message}); ${remedyFor(isRefused)}`);
  } finally {
    channel.disconnect();
  }
}
