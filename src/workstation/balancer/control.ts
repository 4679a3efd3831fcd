// How the credential plugin speaks to the user's balancer: one JSON message each way, over a socket that only that user can open.
// A balancer outlives an upgrade of kubemoor, so the messages only ever gain fields.
import { readdirSync } from "node:fs";
import { connect } from "node:net";
import { basename, join } from "node:path";
import { text } from "node:stream/consumers";
import type { EmbeddedReplica } from "../../balancer/embedded.js";
import { SECOND } from "../../base/time/clock.js";
import { isPrivate, networkName, runtimeFolder, runtimeFolders } from "./folders.js";

export const LOOPBACK = "127.0.0.1";
/** The balancer answers within 5 s, unless fifty clients share the machine with it. */
const ANSWER_TIMEOUT_MS = 20 * SECOND;
/** On Windows, another user could own the pipe's name. */
export const IS_SOCKET_PRIVATE = process.platform !== "win32";

export interface BalancerPlace {
  readonly id: string;
  readonly port: number;
}

export interface UserCredential {
  readonly token?: string | undefined;
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
  readonly expiresAt?: number | undefined;
}

/** One client process was given `credential`, and is not expected back before `returnsAt`. */
export interface Loan {
  /** `client` stands for the process, and for all that the process gave the plugin. */
  readonly client: string;
  readonly credential: UserCredential;
  readonly returnsAt: number;
}

export interface BalancerUse {
  readonly server: string;
  readonly seeds: readonly string[];
  readonly tlsServerName: string | undefined;
  readonly ca: string | undefined;
  /** The probes use it. Without one, the balancer keeps what it has. */
  readonly credential: UserCredential | undefined;
  readonly idleMs: number;
  /** The balancer stays while this client runs, and for as long as its credential is valid. */
  readonly clientPid: number;
  readonly validForMs: number;
}

export interface ControlRequest {
  /** With it, the balancer answers once a replica is healthy. */
  readonly use?: BalancerUse;
  readonly remember?: Loan | undefined;
  /** `recall` names the client whose loan is wanted. */
  readonly recall?: string;
  readonly stop?: boolean;
}

export interface OnDemandStatus extends BalancerPlace {
  readonly pid: number;
  /** The kubeconfig named this before. */
  readonly server: string | undefined;
  /** `hasPort` is false while another user's balancer serves the port. */
  readonly hasPort: boolean;
  readonly replicas: readonly EmbeddedReplica[];
  readonly log: string;
}

export interface ControlAnswer {
  readonly status: OnDemandStatus;
  readonly problem?: string | undefined;
  /** The port leads to no apiserver of this cluster. */
  readonly isPortTaken?: boolean;
  readonly loan?: Loan | undefined;
}

export function urlOf(port: number): string {
  return `https://${LOOPBACK}:${port}`;
}

export function fileOf(
  { id, port }: BalancerPlace,
  kind: "sock" | "log" | "lock",
  folder: string = runtimeFolder(),
): string {
  const path = join(folder, `${id}-${port}-${networkName()}.${kind}`);
  return kind === "sock" && !IS_SOCKET_PRIVATE ? `\\\\.\\pipe\\kubemoor-${basename(path)}` : path;
}

/** Resolves to undefined if no balancer answers, and the caller then starts one. */
export async function ask(
  place: BalancerPlace,
  request: ControlRequest,
  folder?: string,
): Promise<ControlAnswer | undefined> {
  const socket = connect(fileOf(place, "sock", folder)).setTimeout(ANSWER_TIMEOUT_MS, () => socket.destroy());
  // Windows' pipes cannot be closed in one direction, so a line break ends the request.
  socket.write(`${JSON.stringify(request)}\n`);
  return text(socket)
    .then((answer) => JSON.parse(answer) as ControlAnswer)
    .catch(() => undefined);
}

/** Asks each of this user's balancers that runs. */
export async function askAll(request: ControlRequest): Promise<OnDemandStatus[]> {
  const logName = new RegExp(`^([\\da-f]{8})-(\\d+)-${networkName()}\\.log$`);
  const asking = runtimeFolders()
    .filter(isPrivate)
    .flatMap((folder) =>
      readdirSync(folder).map(async (name) => {
        const [, id, port] = logName.exec(name) ?? [];
        return id ? ask({ id, port: Number(port) }, request, folder) : undefined;
      }),
    );
  return (await Promise.all(asking)).flatMap((answer) => answer?.status ?? []).sort((a, b) => a.port - b.port);
}
