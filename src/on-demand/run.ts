// Runs `kubemoor run`, which gives one command a balancer of its own.
import { randomUUID } from "node:crypto";
import { mkdir, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, delimiter, join, parse, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { EmbeddedBalancer } from "../balancer/embedded.js";
import type { Endpoint } from "../base/address.js";
import { messageOf } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import { type Ending, runInForeground, startSelf } from "../kernel/children.js";
import { originalEntries } from "../kubeconfig/edit/on-demand-entries.js";
import { NAME_IN_EVERY_CERTIFICATE } from "../kubeconfig/edit/rewrite.js";
import {
  type Context,
  type ContextEntries,
  contextFrom,
  defaultKubeconfigs,
  readKubeconfigs,
  selectEntries,
} from "../kubeconfig/load.js";
import { SERVERS_EXTENSION, serversExtension } from "../kubeconfig/servers-extension.js";
import { refuseUnreachableByRelay } from "./convert.js";

/** A command whose `run` was killed gets this long between SIGTERM and SIGKILL. */
const ORPHAN_GRACE_MS = 2 * SECOND;
const ORPHAN_POLL_MS = 50;

export interface RunOptions {
  readonly kubeconfig: readonly string[];
  readonly context: string | undefined;
  readonly server: readonly Endpoint[];
  readonly log: Log;
  warn(warning: string): void;
}

export async function runWithBalancer(command: readonly string[], options: RunOptions): Promise<Ending> {
  const paths = (options.kubeconfig.length > 0 ? options.kubeconfig : defaultKubeconfigs()).map((path) =>
    resolve(path),
  );
  const files = await readKubeconfigs(paths);
  const selected = selectEntries(files, options.context);
  refuseUnreachableByRelay(selected.cluster);
  // A converted context would start a second balancer, which would stay behind.
  const entries = { ...originalEntries(files, selected), cluster: selected.cluster };
  const found = contextFrom(entries);
  const context = {
    ...found,
    servers: chooseSeeds(options.server, found),
    tlsServerName: found.tlsServerName ?? NAME_IN_EVERY_CERTIFICATE,
  };

  const balancer = new EmbeddedBalancer(options.log);
  await balancer.listen(0);
  await balancer.use(context).catch((error: unknown) => {
    options.warn(`other replicas are not discovered: ${messageOf(error)}`);
    const { server, servers, tlsServerName, ca } = context;
    return balancer.use({ server, servers, tlsServerName, ca, unsupported: [] });
  });

  const id = randomUUID();
  const folder = folderOfRun(id);
  const guard = startSelf(["run-guard", id], ["pipe", "ignore", "ignore"], parse(folder).root);
  guard.stdin?.on("error", () => {});
  try {
    const overlay = join(folder, "kubeconfig");
    await mkdir(folder, { mode: 0o700 });
    await writeFile(overlay, JSON.stringify(overlayFor(entries, context, balancer.port)));
    const problem = await balancer.whyNotServing();
    if (problem) options.warn(problem);
    const env = { ...process.env, KUBECONFIG: [overlay, ...paths].join(delimiter) };
    return await runInForeground(command, env, (pid) => guard.stdin?.write(String(pid)));
  } finally {
    await rm(folder, { recursive: true, force: true });
    guard.kill("SIGKILL");
    await balancer.close();
  }
}

function folderOfRun(id: string): string {
  return join(tmpdir(), `kubemoor-run-${basename(id)}`);
}

/** The first file in KUBECONFIG to define a name wins. So this one replaces the cluster, and holds no credential. */
function overlayFor(
  { context, cluster, user, namespace }: ContextEntries,
  { ca, tlsServerName, servers }: Context,
  port: number,
): object {
  const fields = {
    server: `https://127.0.0.1:${port}`,
    "tls-server-name": tlsServerName,
    ...(ca &&
      ("file" in ca ? { "certificate-authority": ca.file } : { "certificate-authority-data": btoa(ca.inline) })),
    extensions: [
      ...cluster.fields.extensions.filter(({ name }) => !name?.startsWith("kubemoor.io/")),
      { name: SERVERS_EXTENSION, extension: serversExtension(servers) },
    ],
  };
  return {
    apiVersion: "v1",
    kind: "Config",
    "current-context": context.name,
    contexts: [{ name: context.name, context: { cluster: cluster.name, user: user?.name, namespace } }],
    clusters: [{ name: cluster.name, cluster: fields }],
    users: [],
  };
}

/** Runs in a process of its own, whose input ends only if `run` is killed. That input is the command's process id. */
export async function cleanUpAfterRun(id: string): Promise<void> {
  const pid = Number(await text(process.stdin));
  await rm(folderOfRun(id), { recursive: true, force: true });
  if (!pid) return;
  try {
    process.kill(pid, "SIGTERM");
    for (let waitedMs = 0; waitedMs < ORPHAN_GRACE_MS; waitedMs += ORPHAN_POLL_MS)
      await sleep(ORPHAN_POLL_MS).then(() => process.kill(pid, 0));
    process.kill(pid, "SIGKILL");
  } catch {
    // The command has ended.
  }
}
