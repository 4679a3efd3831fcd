// Plans `kubemoor kubeconfig --on-demand`: it learns the replicas, chooses a port, and gives the edit.
import { randomBytes } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { chooseSeeds } from "../../apiservers/discovery/membership.js";
import { distinctEndpoints, type Endpoint, formatEndpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { runUserProgram } from "../../kernel/user-program.js";
import { Session } from "../../kube/session.js";
import { type Context, contextFrom, NAME_IN_EVERY_CERTIFICATE } from "../../kubeconfig/load.js";
import { DirectClient } from "../../replicas/observe/direct-client.js";
import { readEndpoints } from "../../replicas/observe/replica-list.js";
import { LOOPBACK } from "../balancer/control.js";
import { refuseUnreachableByRelay } from "../balancer/reach.js";
import { type KubeconfigEdit, readForEditing } from "../files/apply-edit.js";
import { KubeconfigFiles } from "../files/kubeconfig-files.js";
import { conversionOf } from "./cluster-entry.js";
import { applyConversion, makePlain } from "./contexts.js";
import { choosePort } from "./port.js";
import { findSameCluster } from "./same-cluster.js";
import { whyNoPlugin } from "./user-entry.js";

const DEFAULT_IDLE_SECONDS = 300;
/** A person is waiting. */
const CALL_TIMEOUT_MS = 15 * SECOND;
const KUBEADMS_FILES = /^(admin|super-admin|kubelet|controller-manager|scheduler)\.conf$/;

export interface ConversionRequest {
  readonly contextName: string | undefined;
  readonly isAll: boolean;
  readonly servers: readonly Endpoint[];
  readonly port: number | undefined;
  readonly idleMs: number | undefined;
  readonly isWritten: boolean;
}

/** A file that is already converted gets today's replicas, and another port if its own is taken. */
export async function planConversion(paths: readonly string[], request: ConversionRequest): Promise<KubeconfigEdit> {
  const found = await readForEditing(paths);
  const { context: entry, cluster, user } = found.select(request.contextName);
  const { name } = entry;
  if (request.isWritten) for (const each of [cluster, user ?? cluster]) refuseKubeadmsFile(each.file.path);
  const context = plainContextOf(found, name);
  const own = chooseSeeds([], context);
  const earlierSeeds = conversionOf(cluster)?.seeds ?? [];
  const { replicas, warnings } = await learnReplicas(
    context,
    [...request.servers, ...own, ...earlierSeeds],
    request.servers.length > 0 ? request.servers : earlierSeeds,
  );
  // The old server stays, as the fallback of a client that cannot reach the replicas' own addresses.
  const seeds = distinctEndpoints([...replicas, ...request.servers, ...own]);
  if (request.isWritten) await requirePluginOnPath();

  return async (files, privateFiles) => {
    if (!isDeepStrictEqual(plainContextOf(files, name).server, context.server))
      throw new Error(`something else has just changed the server of the context "${name}"; run this again`);
    const earlier = conversionOf(files.select(name).cluster);
    const others = await findSameCluster(files, name, seeds);
    // Entries that share a balancer must go on agreeing on its port.
    const chosen = others.filter(({ balancerId }) => request.isAll || (earlier && balancerId === earlier.id));
    const id = earlier?.id ?? randomBytes(4).toString("hex");
    const port = await choosePort(id, request.port, earlier?.port, files);
    const idleSeconds = request.idleMs
      ? Math.ceil(request.idleMs / SECOND)
      : (earlier?.idleSeconds ?? DEFAULT_IDLE_SECONDS);
    const contextNames = [name, ...chosen.map((each) => each.name)];
    const converted = applyConversion(files, privateFiles, contextNames, { id, port, idleSeconds, seeds });

    const left = others.filter((each) => !each.balancerId && !converted.includes(each.name)).map((each) => each.name);
    const reminder = `these contexts still name the old address, and --all converts them too: ${left.join(", ")}`;
    return {
      summary: `now fails over between ${replicas.map(formatEndpoint).join(", ")}, through a balancer on port ${port} that starts when needed.`,
      notes: converted.length > 1 ? [`That holds for the contexts ${converted.join(", ")}.`] : [],
      warnings: left.length > 0 ? [...warnings, reminder] : warnings,
    };
  };
}

function plainContextOf(converted: KubeconfigFiles, contextName: string): Context {
  const files = new KubeconfigFiles(converted.current);
  makePlain(files, contextName);
  const entries = files.select(contextName);
  refuseUnreachableByRelay(entries.cluster);
  const obstacle = whyNoPlugin(entries.user?.fields);
  if (obstacle) entries.context.file.refuse(entries.context.at, `${obstacle}; use kubemoor run`);
  return contextFrom(entries);
}

/** `kubeadm certs renew` and `check-expiration` need the certificate in the file itself. */
function refuseKubeadmsFile(path: string): void {
  const real = realpathSync(path);
  if (KUBEADMS_FILES.test(basename(real)) && ["manifests", "pki"].some((name) => existsSync(join(dirname(real), name))))
    throw new ConfigError(
      `${real} is kubeadm's, which could no longer renew it; convert a copy, or run kubemoor adopt node`,
    );
}

/** Verifies the certificates by the name that the client will use, so success also shows that the new entry works. */
async function learnReplicas(
  context: Context,
  seeds: readonly Endpoint[],
  given: readonly Endpoint[],
): Promise<{ replicas: readonly Endpoint[]; warnings: string[] }> {
  const named = { ...context, tlsServerName: context.tlsServerName ?? NAME_IN_EVERY_CERTIFICATE };
  const session = await Session.toContext(named, distinctEndpoints(seeds), {
    dialsDirectly: true,
    timeoutMs: CALL_TIMEOUT_MS,
  });
  try {
    const { value: listed = [] } = await readEndpoints(session.api);
    const replicas = listed.length > 0 ? listed : given;
    if (replicas.length === 0)
      throw new ConfigError(
        "these credentials may not read the endpoints of default/kubernetes; give the apiservers with --server",
      );
    return { replicas, warnings: await warnOfMissingName(session, replicas) };
  } finally {
    await session.close();
  }
}

async function warnOfMissingName(session: Session, replicas: readonly Endpoint[]): Promise<string[]> {
  const clients = replicas.map((replica) => new DirectClient(session, replica));
  const certificate = await Promise.any(clients.map((client) => client.certificate())).catch(() => undefined);
  for (const client of clients) client.close();
  if (!certificate)
    return ["no apiserver answers this machine at its own address, so only the old server is used until one does"];
  return certificate.names.includes(LOOPBACK)
    ? []
    : [
        `the apiservers' certificates lack the name ${LOOPBACK}, so a client that ignores tls-server-name, such as Python's before 28.1, cannot use this file`,
      ];
}

/** A converted file names the plugin without a folder, so that it outlives an upgrade of kubemoor or of Node. */
async function requirePluginOnPath(): Promise<void> {
  if (process.platform === "win32") return;
  const options = {
    env: process.env,
    signal: new AbortController().signal,
    timeoutMs: CALL_TIMEOUT_MS,
    isInteractive: false,
  };
  if ((await runUserProgram("kubemoor", ["--version"], options)).outcome !== "succeeded")
    throw new Error("kubemoor is not on the PATH, so kubectl could not run it; install it first");
}
