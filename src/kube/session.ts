// How kubemoor's own commands and daemons reach a cluster: the library, with the link left in view.
import type { Endpoint } from "../base/address.js";
import type { Log } from "../daemon/log.js";
import { Credentials } from "../kubeconfig/credentials.js";
import { StateFile } from "../apiservers/discovery/state-file.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { clusterOver } from "../client/cluster.js";
import { findContext } from "./context.js";
import { FailoverClient, type FailoverClientOptions } from "../failover/client.js";
import type { Cluster } from "../client/types.js";

export interface Access {
  readonly server: readonly Endpoint[];
  /** None means kubectl's default, or else the pod's service account. */
  readonly kubeconfig: readonly string[];
  readonly context: string | undefined;
}

export interface Session {
  readonly client: FailoverClient;
  readonly api: Cluster;
  /** The context's namespace. */
  readonly namespace: string;
}

export type SessionOptions = Pick<FailoverClientOptions, "problems" | "onAnswer" | "discover"> & {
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
  const client = await FailoverClient.open({
    ...options,
    stateFile: access.stateDir && log && problems ? new StateFile(access.stateDir, problems, log) : undefined,
    seeds: chooseSeeds(access.server, context),
    credentials: new Credentials(context),
    interactive: context.exec !== undefined,
  });
  return { client, api: clusterOver(client, options.timeoutMs), namespace: context.namespace ?? "default" };
}
