// Runs `kubemoor kubeconfig --on-demand`: it learns the replicas, chooses a port, and gives the file's new text.
import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { distinctEndpoints, type Endpoint } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import { YamlFile } from "../base/yaml/file.js";
import { Session } from "../kube/session.js";
import { onDemandOf } from "../kubeconfig/edit/on-demand-entries.js";
import { convert, convertedName, restore } from "../kubeconfig/edit/on-demand.js";
import { NAME_IN_EVERY_CERTIFICATE } from "../kubeconfig/edit/rewrite.js";
import { type Context, type ContextEntries, contextFrom, findEntry, selectEntries } from "../kubeconfig/load.js";
import { readEndpoints } from "../replicas/observe/replica-list.js";
import { ask } from "./control.js";

/** No system gives these ports to outgoing connections, and no NodePort is among them. */
const PORTS = { least: 20_000, most: 29_999 };
const DEFAULT_IDLE_SECONDS = 300;
/** A person is waiting. */
const CALL_TIMEOUT_MS = 15 * SECOND;

export interface ConversionRequest {
  readonly contextName: string | undefined;
  readonly servers: readonly Endpoint[];
  readonly port: number | undefined;
  readonly idleMs: number | undefined;
}

/** A file that is already converted gets today's replicas, and another port if its own is taken. */
export async function planConversion(
  given: YamlFile,
  { contextName, servers, port: wantedPort, idleMs }: ConversionRequest,
): Promise<{ text: string; port: number; replicas: readonly Endpoint[] }> {
  const file = new YamlFile(given.path, restore(given, contextName));
  const entries = selectEntries([file], contextName);
  refuseUnreachableByRelay(entries.cluster);
  refuseWithoutPlugin(entries);
  const context = contextFrom(entries);

  const earlier = findEntry([given], "cluster", convertedName(entries.cluster.name));
  const record = earlier && onDemandOf(earlier);
  const before = earlier && record && contextFrom({ cluster: earlier, user: undefined, namespace: undefined });
  const own = context.servers.length > 0 ? context.servers : [context.server];
  const replicas = await learnReplicas(
    context,
    distinctEndpoints([...servers, ...own, ...(before?.servers ?? [])]),
    servers,
  );

  const id = record?.id ?? randomBytes(4).toString("hex");
  const port = await choosePort(id, wantedPort, before?.server.port, given.text);
  // The old server stays, as the fallback of a client that cannot reach the replicas' own addresses.
  const seeds = distinctEndpoints([...replicas, ...servers, ...own]);
  const idleSeconds = idleMs ? Math.ceil(idleMs / SECOND) : (record?.idleSeconds ?? DEFAULT_IDLE_SECONDS);
  return { text: convert(file, contextName, { port, id, idleSeconds, seeds }), port, replicas };
}

export function refuseUnreachableByRelay({ fields, file, at }: ContextEntries["cluster"]): void {
  if (fields["proxy-url"])
    file.refuse([...at, "proxy-url"], "a balancer dials the apiservers directly, and cannot go through a proxy");
  if (fields["insecure-skip-tls-verify"])
    file.refuse(
      [...at, "insecure-skip-tls-verify"],
      "only TLS tells a balancer's replicas from strangers; give the cluster's CA",
    );
}

function refuseWithoutPlugin({ user }: ContextEntries): void {
  for (const field of ["username", "auth-provider"])
    if (user?.fields[field]) user.file.refuse([...user.at, field], "a plugin cannot hand this on; use kubemoor run");
}

/** It verifies the certificates by the name that the client will use, so this also shows that the new entry works. */
async function learnReplicas(
  context: Context,
  seeds: readonly Endpoint[],
  given: readonly Endpoint[],
): Promise<readonly Endpoint[]> {
  const session = await Session.open(
    { server: seeds, kubeconfig: [], context: undefined, balancerAdminListen: undefined },
    {
      context: { ...context, tlsServerName: context.tlsServerName ?? NAME_IN_EVERY_CERTIFICATE },
      dialsDirectly: true,
      timeoutMs: CALL_TIMEOUT_MS,
    },
  );
  const { value: listed = [] } = await readEndpoints(session.api).finally(() => session.close());
  if (listed.length > 0) return listed;
  if (given.length > 0) return given;
  throw new ConfigError(
    "these credentials may not read the endpoints of default/kubernetes; give the apiservers with --server",
  );
}

async function choosePort(
  id: string,
  wanted: number | undefined,
  present: number | undefined,
  text: string,
): Promise<number> {
  const isUsable = async (port: number): Promise<boolean> =>
    (await isFree(port)) || (await ask({ id, port }, {})) !== undefined;
  if (wanted !== undefined && !(await isUsable(wanted)))
    throw new Error(`another program has port ${wanted}; leave out --listen to have one chosen`);
  if (wanted !== undefined) return wanted;
  if (present !== undefined && (await isUsable(present))) return present;
  for (;;) {
    const port = randomInt(PORTS.least, PORTS.most + 1);
    // Another cluster of this file may have the port, and no balancer at the moment.
    if (!text.includes(`:${port}`) && (await isFree(port))) return port;
  }
}

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, "127.0.0.1");
  const hasPort = await once(server, "listening").then(
    () => true,
    () => false,
  );
  server.close();
  return hasPort;
}
