// Plans `kubemoor kubeconfig` with no other mode: the kubeconfig is to use the balancer that runs on this node.
import { isIP } from "node:net";
import { BALANCER_STATUS, type ReplicaStatus } from "../../balancer/status.js";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { statusIfRunning } from "../../daemon/admin-client.js";
import { type Context, contextFrom } from "../../kubeconfig/load.js";
import { undoConversion } from "../conversion/contexts.js";
import { PrivateFileWriter } from "../conversion/private-file-writer.js";
import { type KubeconfigEdit, readForEditing } from "../files/apply-edit.js";
import type { Redirection } from "../files/edit-cluster.js";
import { KubeconfigFiles } from "../files/kubeconfig-files.js";
import { pointAtBalancer } from "./rewrite.js";
import { testThroughBalancer } from "./test-request.js";

export interface NodeBalancerRequest {
  readonly contextName: string | undefined;
  readonly balancer: Endpoint;
  readonly admin: Endpoint | undefined;
  readonly servers: readonly Endpoint[];
  /** A request with the new text must succeed first. */
  readonly isTested: boolean;
}

export async function planNodeBalancer(
  paths: readonly string[],
  request: NodeBalancerRequest,
): Promise<KubeconfigEdit> {
  const { contextName, balancer } = request;
  const found = await readForEditing(paths);
  const point = (files: KubeconfigFiles, privateFiles: PrivateFileWriter, redirection: Redirection): void => {
    undoConversion(files, privateFiles, [files.select(contextName).context.name]);
    files.replace(pointAtBalancer(files.select(contextName).cluster, redirection));
  };
  const contextAfter = (redirection: Redirection): Context => {
    const files = new KubeconfigFiles(found.original);
    point(files, new PrivateFileWriter(), redirection);
    return contextFrom(files.select(contextName));
  };
  const redirection = await chooseRedirection(contextFrom(found.select(contextName)), request, contextAfter);
  if (request.isTested)
    await testThroughBalancer(contextAfter(redirection)).catch((error: unknown) => {
      throw new Error(`${found.select(contextName).cluster.file.path} is unchanged: ${messageOf(error)}`);
    });

  return (files, privateFiles) => {
    point(files, privateFiles, redirection);
    if (files.changed.length === 0)
      return { summary: "already points at the balancer, and a request through it succeeded." };
    const notes = ["Restart the program that uses it."];
    return { summary: `now points at the balancer on ${formatEndpoint(balancer)}.`, notes, wantsBackup: true };
  };
}

/** Asks a running balancer for its replicas, and tries which TLS server name gets through. */
async function chooseRedirection(
  { server, tlsServerName }: Context,
  { balancer, admin, servers }: NodeBalancerRequest,
  contextAfter: (redirection: Redirection) => Context,
): Promise<Redirection> {
  const replicas = servers.length > 0 ? [] : await replicasOf(balancer, admin);
  // A router that chooses its backend by SNI knows only the file's own name.
  const names = tlsServerName || isIP(server.host) ? [undefined] : [undefined, server.host];
  for (const serverName of replicas.length > 0 || names.length > 1 ? names : []) {
    const redirection = { balancer, seeds: replicas.length > 0 ? replicas : servers, serverName };
    // A balancer whose apiservers the file's CA does not accept belongs to another cluster.
    const failure = await testThroughBalancer(contextAfter(redirection), true).then(() => undefined, messageOf);
    if (failure === undefined) return redirection;
  }
  return { balancer, seeds: servers };
}

async function replicasOf(listener: Endpoint, admin: Endpoint | undefined): Promise<Endpoint[]> {
  // Without an answer, the file's own servers are kept as the seeds.
  const status = await statusIfRunning(BALANCER_STATUS, admin).catch(() => undefined);
  if (!status?.listen.some((address) => address.endsWith(`:${listener.port}`))) return [];
  const isReplica = ({ learnedFrom, fallback }: ReplicaStatus): boolean =>
    learnedFrom.includes("endpoints") && !fallback;
  return status.replicas.filter(isReplica).map(({ address }) => parseServer(address));
}
