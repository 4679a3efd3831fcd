// Runs `kubemoor kubeconfig`, which points a kubeconfig at the balancer.
import { existsSync } from "node:fs";
import { constants, copyFile, realpath, stat } from "node:fs/promises";
import { isIP } from "node:net";
import { Channel } from "../api/channel.js";
import { TransportError } from "../api/transport-error.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { isOwnAddress } from "../balancer/own-address.js";
import { BALANCER_STATUS, type ReplicaStatus } from "../balancer/status.js";
import { type Endpoint, formatEndpoint, isLoopback, isWildcard, parseServer } from "../base/address.js";
import { codeOf, ConfigError, messageOf } from "../base/errors.js";
import { readText, removeTemporaries, writeAtomically } from "../base/files.js";
import { TimeoutError } from "../base/signals.js";
import { SECOND } from "../base/time/clock.js";
import { YamlFile } from "../base/yaml-file.js";
import { statusIfRunning } from "../daemon/admin-client.js";
import { runUserProgram } from "../kernel/user-program.js";
import { Credentials } from "../kubeconfig/credentials.js";
import { type Context, contextOf, selectEntries } from "../kubeconfig/load.js";
import { restore } from "../kubeconfig/edit/on-demand.js";
import type { PreviousCluster } from "../kubeconfig/edit/previous-extension.js";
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

/** Chooses the address that a kubeconfig should name: the balancer's first listener, by loopback if that is a wildcard. */
export function chooseListener([first]: readonly Endpoint[]): Endpoint {
  if (!first) throw new Error("the balancer has no listener to point the kubeconfig at; give one with --listen");
  return isWildcard(first.host) ? { host: first.host === "::" ? "::1" : "127.0.0.1", port: first.port } : first;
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
export async function planAdoption(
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
  await replaceText(file, text);
  return backup;
}

/** Undoes a conversion or a node's rewrite. `server` is --server. */
export async function restoredText(
  file: YamlFile,
  contextName: string | undefined,
  server: Endpoint | undefined,
): Promise<string> {
  const restored = restore(file, contextName);
  if (restored !== file.text) return restored;
  const recorded = await findPrevious(file, contextName);
  const context = contextOf([file], contextName);
  if (!isLoopback(context.server.host) && !previousOf(file, contextName)) return file.text;
  if (server) return pointBack(file, { ...recorded, server: `https://${formatEndpoint(server)}` }, contextName);
  if (!recorded)
    throw new ConfigError(`nothing says where ${file.path} pointed before; give that address with --server`);
  return pointBack(file, recorded, contextName);
}

/** Of release 0.1.0's backup only the address is used, since its CA and credentials may have been replaced. */
export async function findPrevious(
  file: YamlFile,
  contextName: string | undefined,
): Promise<PreviousCluster | undefined> {
  const [recorded, backup] = [previousOf(file, contextName), file.path + BACKUP_SUFFIX];
  if (recorded || !existsSync(backup)) return recorded;
  const { fields } = selectEntries([await YamlFile.readLeniently(backup)], contextName).cluster;
  return fields.server ? { server: fields.server, tlsServerName: fields["tls-server-name"] } : undefined;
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

/** Keeps the file's owner and mode, and any symlink to it. */
export async function replaceText(file: Pick<YamlFile, "path" | "text">, text: string): Promise<void> {
  const target = await realpath(file.path);
  if ((await readText(target)) !== file.text)
    throw new Error(`something else has just changed ${file.path}; run this again`);
  await removeTemporaries(target);
  await writeAtomically(target, text, await stat(target));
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
