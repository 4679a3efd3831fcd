import { isIP } from "node:net";
import type { Command } from "commander";
import type { Endpoint } from "../base/address.js";
import { SECOND } from "../base/time/clock.js";
import type { Access, Session } from "../kube/session.js";
import * as kinds from "../config/kinds.js";
import {
  addPlainFlags,
  type SettingSources,
  resolveSettings,
  type Setting,
  type SettingsTable,
} from "../config/settings.js";

/** The settings of every command that calls the API through the library. */
export const ACCESS_SETTINGS: SettingsTable<Access> = {
  server: { kind: kinds.servers, default: "", help: "apiservers to start from; without it, those in the kubeconfig" },
  kubeconfig: {
    kind: kinds.optionalKubeconfigPaths,
    default: "",
    help: "the cluster's CA and credentials; without it, $KUBECONFIG, ~/.kube/config or the pod's service account",
  },
  context: { kind: kinds.optionalName, default: "", help: "the kubeconfig's context, if not its current one" },
};

export const MEMORY_SETTING: Setting<string | undefined> = {
  kind: kinds.optionalPath("dir"),
  default: "",
  help: "a folder of its own in which to remember the replicas, in case every seed is dead at the next start",
};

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
  const { openSession } = await import("../kube/session.js");
  const session = await openSession(readAccess(flags), { timeoutMs: CALL_TIMEOUT_MS });
  try {
    return await work(session);
  } finally {
    await session.client.close();
  }
}
