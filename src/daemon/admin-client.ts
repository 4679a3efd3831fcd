// Reads the /status of a daemon on this machine.
import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { codeOf, messageOf } from "../base/errors.js";
import { readBody } from "../base/read-body.js";
import { TimeoutError, withTimeout } from "../base/signals.js";
import { SECOND } from "../base/time/clock.js";

/** A daemon answers from memory, so one that takes longer is stuck. */
const STATUS_TIMEOUT_MS = 3 * SECOND;
const MAX_PAGE_BYTES = 16 * 1024 * 1024;

/** How to recognise one kind of daemon, and how to name it in a message. */
export interface StatusSource<Status> {
  readonly daemon: string;
  /** Only this daemon's status has this field. */
  readonly field: keyof Status & string;
  /** What to do if nothing of its kind has the port. */
  readonly remedy: string;
  /** What to do if it has the port and gives no answer, as a whole sentence. */
  readonly stuckRemedy: string;
}

/** Something has the daemon's port, and does not answer. */
export class StuckError extends Error {
  constructor(
    readonly reason: string,
    remedy: string,
  ) {
    super(`${reason}. ${remedy}`);
  }
}

export async function fetchStatus<Status extends object>(
  source: StatusSource<Status>,
  admin: Endpoint,
): Promise<Status> {
  const { daemon, field, remedy, stuckRemedy } = source;
  const where = formatEndpoint(admin);
  try {
    const status = JSON.parse(await readLocalPage(admin, "/status", STATUS_TIMEOUT_MS)) as Status;
    if (!(field in status)) throw new Error();
    return status;
  } catch (error) {
    if (error instanceof TimeoutError)
      throw new StuckError(
        `the ${daemon} at ${where} gave no answer in ${STATUS_TIMEOUT_MS / SECOND} s: it may be stopped or stuck`,
        stuckRemedy,
      );
    throw new Error(`no ${daemon} answers at ${where} (${whyAbsent(error)}); ${remedy}`);
  }
}

export type DaemonState<Status> =
  | { readonly state: "running"; readonly status: Status }
  | { readonly state: "absent" | "stuck"; readonly status?: undefined; readonly reason: string };

export async function observeDaemon<Status extends object>(
  source: StatusSource<Status>,
  admin: Endpoint | undefined,
): Promise<DaemonState<Status>> {
  if (!admin) return { state: "absent", reason: `the ${source.daemon}'s admin port is off` };
  return fetchStatus(source, admin).then(
    (status) => ({ state: "running", status }),
    (error: unknown) =>
      error instanceof StuckError
        ? { state: "stuck", reason: error.reason }
        : { state: "absent", reason: messageOf(error) },
  );
}

/** Rejects if the daemon is there and stuck. */
export async function statusIfRunning<Status extends object>(
  source: StatusSource<Status>,
  admin: Endpoint | undefined,
): Promise<Status | undefined> {
  const daemon = await observeDaemon(source, admin);
  if (daemon.state === "stuck") throw new StuckError(daemon.reason, source.stuckRemedy);
  return daemon.status;
}

export function readLocalPage(
  address: Endpoint,
  path: string,
  timeoutMs: number,
  maxBytes: number = MAX_PAGE_BYTES,
): Promise<string> {
  return withTimeout(timeoutMs, async (signal) => {
    const [response] = (await once(get({ ...address, path, agent: false, signal }), "response")) as [IncomingMessage];
    return readBody(response, maxBytes);
  });
}

function whyAbsent(error: unknown): string {
  const code = codeOf(error);
  if (code === "ECONNREFUSED") return "nothing listens there";
  return code ? messageOf(error) : "another program has that port";
}
