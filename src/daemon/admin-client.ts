import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { readBody } from "../api/channel.js";
import type { BalancerStatus } from "../balancer/status.js";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { SECOND } from "../base/time/clock.js";
import { codeOf, messageOf } from "../base/errors.js";
import type { ProxyStatus } from "../proxy/status.js";

/** A daemon answers from memory, so one that takes longer is stuck. */
const STATUS_TIMEOUT_MS = 3 * SECOND;
const MAX_STATUS_BYTES = 16 * 1024 * 1024;

interface Statuses {
  readonly balancer: BalancerStatus;
  readonly proxy: ProxyStatus;
}

/** For each daemon, a field that only its status has, and how to point at it. */
const DAEMONS = {
  balancer: { field: "replicas", flags: "--admin-listen or --config" },
  proxy: { field: "skipped", flags: "--proxy-admin-listen" },
};

/** Something has the daemon's port, and does not answer. */
export class StuckError extends Error {}

export async function fetchStatus<Name extends keyof Statuses>(daemon: Name, admin: Endpoint): Promise<Statuses[Name]> {
  const signal = AbortSignal.timeout(STATUS_TIMEOUT_MS);
  const { field, flags } = DAEMONS[daemon];
  try {
    const [response] = (await once(get({ ...admin, path: "/status", agent: false, signal }), "response")) as [
      IncomingMessage,
    ];
    const status = JSON.parse(await readBody(response, MAX_STATUS_BYTES)) as Statuses[Name];
    if (!(field in status)) throw new Error();
    return status;
  } catch (error) {
    const where = formatEndpoint(admin);
    if (signal.aborted)
      throw new StuckError(
        `the ${daemon} at ${where} gave no answer in ${STATUS_TIMEOUT_MS / SECOND} s: it may be stopped or stuck`,
      );
    const isAbsent = codeOf(error) === "ECONNREFUSED";
    const cause = isAbsent
      ? "nothing listens there"
      : codeOf(error)
        ? messageOf(error)
        : "another program has that port";
    throw new Error(`no ${daemon} answers at ${where} (${cause}); start one, or give its ${flags}`);
  }
}

/** Rejects if the daemon is there and stuck. */
export async function statusIfRunning<Name extends keyof Statuses>(
  daemon: Name,
  admin: Endpoint | undefined,
): Promise<Statuses[Name] | undefined> {
  if (!admin) return undefined;
  return fetchStatus(daemon, admin).catch((error: unknown) =>
    error instanceof StuckError ? Promise.reject(error) : undefined,
  );
}
