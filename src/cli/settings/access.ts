// Gives a command its flags for reaching the API, and a session made from them.
import { isIP } from "node:net";
import type { Command } from "commander";
import type { Endpoint } from "../../base/address.js";
import { SECOND } from "../../base/time/clock.js";
import { resolveSettings, type SettingSources } from "../../config/settings.js";
import type { Session } from "../../kube/session.js";
import { type Access, ACCESS_SETTINGS } from "../../kube/settings.js";
import type { Context } from "../../kubeconfig/load.js";
import { addPlainFlags } from "./flags.js";
import { warn } from "../output.js";

/** A person is waiting, so a command gives up sooner than a program would. */
const CALL_TIMEOUT_MS = 15 * SECOND;

export function addAccessFlags(command: Command): void {
  addPlainFlags(command, ACCESS_SETTINGS);
}

/** Lists the servers that --server names by IP address. Each of them is expected to answer. */
export function givenServers(flags: SettingSources["flags"]): { endpoint: Endpoint }[] {
  return readAccess(flags)
    .server.filter(({ host }) => isIP(host))
    .map((endpoint) => ({ endpoint }));
}

export function readAccess(flags: SettingSources["flags"]): Access {
  return resolveSettings(ACCESS_SETTINGS, "", { flags, env: process.env }).values;
}

/** The API client is imported only now, so that the commands without one start quickly. */
export async function openSession(access: Access, dialsDirectly: boolean = false, context?: Context): Promise<Session> {
  return (await import("../../kube/session.js")).Session.open(access, {
    timeoutMs: CALL_TIMEOUT_MS,
    dialsDirectly,
    context,
    onProxyWarning: warn,
  });
}

export async function withSession<T>(
  flags: SettingSources["flags"],
  work: (session: Session) => Promise<T>,
): Promise<T> {
  const session = await openSession(readAccess(flags));
  try {
    return await work(session);
  } finally {
    await session.close();
  }
}
