// How kubemoor's own commands and daemons reach a cluster: the library, with the link left in view.
import type { Endpoint } from "../base/address.js";
import type { Log } from "../base/log.js";
import { Credentials } from "../kubeconfig/credentials.js";
import { Memory } from "../uplink/memory.js";
import { chooseSeeds } from "../uplink/roster.js";
import { clusterOver } from "./cluster.js";
import { findContext } from "./configure.js";
import { Link, type LinkOptions } from "./link.js";
import type { Cluster } from "./types.js";

export interface Access {
  readonly server: readonly Endpoint[];
  /** None means kubectl's default, or else the pod's service account. */
  readonly kubeconfig: readonly string[];
  readonly context: string | undefined;
}

export interface Session {
  readonly link: Link;
  readonly api: Cluster;
  /** The context's namespace. */
  readonly namespace: string;
}

export type SessionOptions = Pick<LinkOptions, "problems" | "onAnswer" | "discover"> & {
  readonly log?: Log;
  /** The default deadline of a call. */
  readonly timeoutMs?: number;
};

/** With a `stateDir`, it remembers the replicas there across restarts. */
export async function openSession(
  access: Access & { readonly stateDir?: string },
  options: SessionOptions = {},
): Promise<Session> {
  const { log, problems } = options;
  const context = await findContext(access);
  const link = await Link.open({
    ...options,
    memory: access.stateDir && log && problems ? new Memory(access.stateDir, problems, log) : undefined,
    seeds: chooseSeeds(access.server, context),
    credentials: new Credentials(context),
    interactive: context.exec !== undefined,
  });
  return { link, api: clusterOver(link, options.timeoutMs), namespace: context.namespace ?? "default" };
}
