import { isIP } from "node:net";
import type { Command } from "commander";
import type { Endpoint } from "../base/address.js";
import { SECOND } from "../base/time/clock.js";
import { resolveSettings, type SettingSources } from "../config/settings.js";
import { Session } from "../kube/session.js";
import { type Access, ACCESS_SETTINGS } from "../kube/settings.js";
import { addPlainFlags } from "./flags.js";

/** A person is waiting, so a command gives up sooner than a program would. */
const CALL_TIMEOUT_MS = 15 * SECOND;

export function addAccessFlags(command: Command): void {
  addPlainFlags(command, ACCESS_SETTINGS);
}

/** Those that the user named by address, each of which is expected to answer. */
export function givenServers(flags: SettingSources["flags"]): { endpoint: Endpoint }[] {
  return readAccess(flags)
    .server.filter(({ host }) => isIP(host))
    .map((endpoint) => ({ endpoint }));
}

function readAccess(flags: SettingSources["flags"]): Access {
  return resolveSettings(ACCESS_SETTINGS, "", { flags, env: process.env }).values;
}

export async function withSession<T>(
  flags: SettingSources["flags"],
  work: (session: Session) => Promise<T>,
): Promise<T> {
  const { Session } = await import("../kube/session.js");
  const session = await Session.open(readAccess(flags), { timeoutMs: CALL_TIMEOUT_MS });
  try {
    return await work(session);
  } finally {
    await session.close();
  }
}
