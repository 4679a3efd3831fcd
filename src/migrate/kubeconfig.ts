// Runs `kubemoor kubeconfig`, which points a kubeconfig at the balancer.
import { constants, copyFile, realpath } from "node:fs/promises";
import { isIP } from "node:net";
import { Channel } from "../api/channel.js";
import { TransportError } from "../api/transport-error.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { isOwnAddress } from "../balancer/own-address.js";
import { BALANCER_STATUS, type ReplicaStatus } from "../balancer/status.js";
import { type Endpoint, formatEndpoint, isLoopback, parseServer } from "../base/address.js";
import { codeOf, ConfigError, messageOf } from "../base/errors.js";
import { replaceFile } from "../base/files.js";
import { TimeoutError } from "../base/signals.js";
import { SECOND } from "../base/time/clock.js";
import { YamlFile } from "../base/yaml/file.js";
import { statusIfRunning } from "../daemon/admin-client.js";
import { runUserProgram } from "../kernel/user-program.js";
import { Credentials } from "../kubeconfig/credentials.js";
import { type Context, contextOf } from "../kubeconfig/load.js";
import { restore } from "../kubeconfig/edit/on-demand.js";
import { pointAtBalancer, pointBack, previousOf } from "../kubeconfig/edit/rewrite.js";

/** This gives the balancer time to get past a replica that has just failed. */
const TEST_REQUEST_TIMEOUT_MS = 10 * SECOND;
const MAX_ANSWER_BYTES = 1024 * 1024;
const BACKUP_SUFFIX = ".before-kubemoor";
const SEE_STATUS = "`kubemoor status` shows which apiservers the balancer can reach";

interface Adoption {
  readonly balancer: Endpoint;
  readonly servers: readonly Endpoint[];
  readonly contextName: string | undefined;
}

export function adoptedText(file: YamlFile, { balancer, servers, contextName }: Adoption, serverName?: string): string {
  const serviceIps = [process.env.KUBERNETES_SERVICE_HOST];
  const seeds = chooseSeeds(servers, contextOf([file], contextName)).filter(
    (seed) => !isOwnAddress(seed, { listen: [balancer], serviceIps }),
  );
  if (seeds.length === 0)
    throw new ConfigError(`${file.path} names no apiserver but the balancer or the ClusterIP: give --server`);
  return pointAtBalancer(file, { balancer, seeds, contextName, serverName });
}

/** Like `adoptedText`, but it asks a balancer that runs for its replicas, and tries which TLS server name gets through. */
export async function planRewrite(
  file: YamlFile,
  given: Adoption,
  balancerAdmin: Endpoint | undefined,
): Promise<string> {
  const { server, tlsServerName } = contextOf([file], given.contextName);
  const works = (text: string): Promise<boolean> =>
    testThroughBalancer(contextOf([new YamlFile(file.path, text)], given.contextName), true).then(
      () => true,
      () => false,
    );
  const replicas = given.servers.length > 0 ? [] : await replicasOf(given.balancer, balancerAdmin);
  // A router that chooses its backend by SNI knows only the file's own name.
  const names = tlsServerName || isIP(server.host) ? [undefined] : [undefined, server.host];
  for (const name of replicas.length > 0 || names.length > 1 ? names : []) {
    // A balancer whose apiservers the file's CA does not accept belongs to another cluster.
    const text = adoptedText(file, replicas.length > 0 ? { ...given, servers: replicas } : given, name);
    if (await works(text)) return text;
  }
  return adoptedText(file, given);
}

async function replicasOf(listener: Endpoint, admin: Endpoint | undefined): Promise<Endpoint[]> {
  // Without an answer, the file's own servers are kept as the seeds.
  const status = await statusIfRunning(BALANCER_STATUS, admin).catch(() => undefined);
  if (!status?.listen.some((address) => address.endsWith(`:${listener.port}`))) return [];
  const isReplica = ({ learnedFrom, fallback }: ReplicaStatus): boolean =>
    learnedFrom.includes("endpoints") && !fallback;
  return status.replicas.filter(isReplica).map(({ address }) => parseServer(address));
}

/** Replaces the file, once the new text has been shown to work. Resolves to the backup's path, if anything changed. */
export async function replaceKubeconfig(
  file: YamlFile,
  text: string,
  contextName: string | undefined,
): Promise<string | undefined> {
  await testThroughBalancer(contextOf([new YamlFile(file.path, text)], contextName)).catch((error: unknown) => {
    throw new Error(`${file.path} is unchanged: ${messageOf(error)}`);
  });
  if (text === file.text) return undefined;

  const backup = await backUp(await realpath(file.path));
  await replaceFile(file.path, file.text, text);
  return backup;
}

/** Undoes a conversion or a node's rewrite. `server` is --server. */
export function restoredText(file: YamlFile, contextName: string | undefined, server: Endpoint | undefined): string {
  const restored = restore(file, contextName);
  if (restored !== file.text) return restored;
  const recorded = previousOf(file, contextName);
  const context = contextOf([file], contextName);
  if (!isLoopback(context.server.host) && !recorded) return file.text;
  if (server) return pointBack(file, { ...recorded, server: `https://${formatEndpoint(server)}` }, contextName);
  if (!recorded)
    throw new ConfigError(`nothing says where ${file.path} pointed before; give that address with --server`);
  return pointBack(file, recorded, contextName);
}

/** A converted file names the plugin without a folder, so that it outlives an upgrade of kubemoor or of Node. */
export async function requirePluginOnPath(): Promise<void> {
  const options = {
    env: process.env,
    signal: new AbortController().signal,
    timeoutMs: TEST_REQUEST_TIMEOUT_MS,
    isInteractive: false,
  };
  if (
    process.platform !== "win32" &&
    (await runUserProgram("kubemoor", ["--version"], options)).outcome !== "succeeded"
  )
    throw new Error("kubemoor is not on the PATH, so kubectl could not run it; install it first");
}

/** With `onlyTls`, no credentials are read or sent, and any answer will do. */
export function testThroughBalancer(context: Context, onlyTls: boolean = false): Promise<void> {
  const remedy = (isRefused: boolean): string => (isRefused ? "start `kubemoor balancer` first" : SEE_STATUS);
  return testServer(context, onlyTls, `through the balancer at ${formatEndpoint(context.server)}`, remedy);
}

/** Tests the server that a revert would go back to. */
export function testOldServer(context: Context, onlyTls: boolean): Promise<void> {
  const remedy = (): string => "bring that address back, or give another with --server";
  return testServer(context, onlyTls, `to ${formatEndpoint(context.server)}`, remedy);
}

async function testServer(
  context: Context,
  onlyTls: boolean,
  route: string,
  remedyFor: (isRefused: boolean) => string,
): Promise<void> {
  if (context.unsupported.length > 0)
    throw new Error(`kubemoor cannot send a test request with it: ${context.unsupported.join("; ")}`);
  const identity = await new Credentials(onlyTls ? withoutUser(context) : context).current();
  const channel = new Channel(context.server, { maxIdleConnections: 1 });
  // Any authenticated user may read /api, and anyone at all /version.
  const path = identity.anonymous ? "/api" : "/version";
  try {
    const limits = { timeoutMs: TEST_REQUEST_TIMEOUT_MS, maxBytes: MAX_ANSWER_BYTES };
    const { status } = await channel.exchange(identity, { path }, limits);
    if (status === 200 || onlyTls) return;
    const remedy = status === 401 || status === 403 ? "check the file's credentials" : remedyFor(false);
    throw new Error(`a request for ${path} ${route} was answered ${status}; ${remedy}`);
  } catch (error) {
    if (!(error instanceof TransportError || error instanceof TimeoutError)) throw error;
    const isRefused = error instanceof TransportError && error.failure === "refused";
    throw new Error(`a request ${route} failed (${error.message}); ${remedyFor(isRefused)}`);
  } finally {
    channel.disconnect();
  }
}

function withoutUser({ server, servers, tlsServerName, ca }: Context): Context {
  return { server, servers, tlsServerName, ca, unsupported: [] };
}

/** An earlier backup is never overwritten: the first one holds the original file. */
async function backUp(path: string): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    const backup = `${path}${BACKUP_SUFFIX}${attempt === 1 ? "" : `-${attempt}`}`;
    try {
      await copyFile(path, backup, constants.COPYFILE_EXCL);
      return backup;
    } catch (error) {
      if (codeOf(error) !== "EEXIST") throw error;
    }
  }
}
