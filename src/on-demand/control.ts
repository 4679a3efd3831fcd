// How the credential plugin speaks to the user's balancer: one JSON message each way, over a socket that only that user can open.
// A balancer outlives an upgrade of kubemoor, so the messages only ever gain fields.
import { connect } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { SECOND } from "../base/time/clock.js";
import type { PluginCredential } from "../kubeconfig/exec-plugin.js";
import type { Context } from "../kubeconfig/load.js";

/** The balancer answers within 2 s, unless fifty clients share the machine with it. */
const ANSWER_TIMEOUT_MS = 20 * SECOND;
/** The balancer exits with this code if it cannot have its port. */
export const EXIT_PORT_TAKEN = 3;

export interface BalancerPlace {
  readonly id: string;
  readonly port: number;
}

/** One client process was given `credential`, and was told to come back at `returnsAt`. */
export interface Loan {
  readonly client: string;
  readonly credential: Omit<PluginCredential, "expiresAt"> & { readonly expiresAt?: number | undefined };
  readonly returnsAt: number;
}

/** What the plugin reads from a converted kubeconfig. */
export interface PluginEntries {
  readonly apiVersion: string;
  readonly path: string;
  readonly place: BalancerPlace;
  readonly idleMs: number;
  readonly ours: Context;
  readonly original: Context;
}

export interface ControlRequest {
  /** With it, the balancer stays for `idleMs`, and answers once a replica is healthy. */
  readonly use?: { readonly context: Context; readonly idleMs: number };
  readonly remember?: Loan | undefined;
  /** It names the client whose loan is wanted. */
  readonly recall?: string;
  /** The balancer keeps these in memory, so that the next plugin need not parse the same kubeconfig. */
  readonly keepEntries?: { readonly digest: string; readonly entries: PluginEntries } | undefined;
  /** It is the digest whose entries are wanted. */
  readonly entriesOf?: string;
}

export interface ControlAnswer {
  readonly problem?: string | undefined;
  readonly loan?: Loan | undefined;
  readonly entries?: PluginEntries | undefined;
}

export function folderOf({ id }: BalancerPlace): string {
  const { XDG_STATE_HOME, LOCALAPPDATA } = process.env;
  const usual: Partial<Record<NodeJS.Platform, string>> = {
    win32: LOCALAPPDATA,
    darwin: join(homedir(), "Library", "Application Support"),
  };
  return join(usual[process.platform] ?? (XDG_STATE_HOME || join(homedir(), ".local", "state")), "kubemoor", id);
}

export function socketOf(place: BalancerPlace): string {
  const { id, port } = place;
  return process.platform === "win32" ? `\\\\.\\pipe\\kubemoor-${id}-${port}` : join(folderOf(place), `${port}.sock`);
}

/** Resolves to undefined if no balancer answers, and the caller then starts one. */
export async function ask(place: BalancerPlace, request: ControlRequest): Promise<ControlAnswer | undefined> {
  const socket = connect(socketOf(place)).setTimeout(ANSWER_TIMEOUT_MS, () => socket.destroy());
  // Windows' pipes cannot be closed in one direction, so a line break ends the request.
  socket.write(`${JSON.stringify(request)}\n`);
  return text(socket)
    .then((answer) => JSON.parse(answer) as ControlAnswer)
    .catch(() => undefined);
}
