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
const MAX_STATUS_BYTES = 16 * 1024 * 1024;

/** How to recognise one kind of daemon, and how to name it in a message. */
export interface StatusSource<Status> {
  readonly daemon: string;
  /** Only this daemon's status has this field. */
  readonly field: keyof Status & string;
  /** What to do if it does not answer. */
  readonly remedy: string;
}

/** Something has the daemon's port, and does not answer. */
export class StuckError extends Error {}

export async function fetchStatus<Status extends object>(
  source: StatusSource<Status>,
  admin: Endpoint,
): Promise<Status> {
  const { daemon, field, remedy } = source;
  const where = formatEndpoint(admin);
  try {
    const status = JSON.parse(await withTimeout(STATUS_TIMEOUT_MS, (signal) => readStatus(admin, signal))) as Status;
    if (!(field in status)) throw new Error();
    return status;
  } catch (error) {
    if (error instanceof TimeoutError)
      throw new StuckError(
        `the ${daemon} at ${where} gave no answer in ${STATUS_TIMEOUT_MS / SECOND} s: it may be stopped or stuck`,
      );
    throw new Error(`no ${daemon} answers at ${where} (${whyAbsent(error)}); ${remedy}`);
  }
}

/** Rejects if the daemon is there and stuck. */
export async function statusIfRunning<Status extends object>(
  source: StatusSource<Status>,
  admin: Endpoint | undefined,
): Promise<Status | undefined> {
  if (!admin) return undefined;
  return fetchStatus(source, admin).catch((error: unknown) =>
    error instanceof StuckError ? Promise.reject(error) : undefined,
  );
}

async function readStatus(admin: Endpoint, signal: AbortSignal): Promise<string> {
  const [response] = (await once(get({ ...admin, path: "/status", agent: false, signal }), "response")) as [
    IncomingMessage,
  ];
  return readBody(response, MAX_STATUS_BYTES);
}

function whyAbsent(error: unknown): string {
  const code = codeOf(error);
  if (code === "ECONNREFUSED") return "nothing listens there";
  return code ? messageOf(error) : "another program has that port";
}
