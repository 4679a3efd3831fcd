// Runs `kubemoor run`, which gives one command a balancer and a kubeconfig of its own.
import { randomUUID } from "node:crypto";
import { mkdir, rm, writeFile } from "node:fs/promises";
import { join, parse, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { chooseSeeds } from "../../apiservers/discovery/membership.js";
import { EmbeddedBalancer } from "../../balancer/embedded.js";
import type { Endpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { YamlFile } from "../../base/yaml/file.js";
import type { Log } from "../../daemon/log.js";
import { type Ending, runInForeground, startSelf } from "../../kernel/children.js";
import { defaultKubeconfigs } from "../../kubeconfig/default-paths.js";
import {
  type Context,
  contextFrom,
  NAME_IN_EVERY_CERTIFICATE,
  readKubeconfigs,
  selectEntries,
  withoutUser,
} from "../../kubeconfig/load.js";
import { LOOPBACK } from "../balancer/control.js";
import { refuseUnreachableByRelay } from "../balancer/reach.js";
import { conversionOf } from "../conversion/cluster-entry.js";
import { makePlain } from "../conversion/contexts.js";
import { KubeconfigFiles } from "../files/kubeconfig-files.js";
import { mergedKubeconfig } from "../files/whole.js";
import { pointAtBalancer } from "../node-balancer/rewrite.js";
import { carryBack } from "./carry-back.js";
import { folderOfRun } from "./folder.js";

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
  const files = new KubeconfigFiles(await readKubeconfigs(paths));
  const conversion = conversionOf(files.select(options.context).cluster);
  // A converted context would start a second balancer, which would stay behind.
  makePlain(files, options.context);
  const entries = files.select(options.context);
  refuseUnreachableByRelay(entries.cluster);
  const found = contextFrom(entries);
  const seeds = chooseSeeds(options.server, { ...found, servers: conversion?.seeds ?? found.servers });

  const id = randomUUID();
  const path = join(folderOfRun(id), "kubeconfig");
  const merged = new YamlFile(path, JSON.stringify(mergedKubeconfig(files, entries.context.name), null, 2));
  // What `kubectl config view` prints is often saved, and must not name a port that is about to close.
  const isExport = command.some((word, index) => word === "config" && command[index + 1] === "view");
  const balancer = isExport ? undefined : await startBalancer({ ...found, servers: seeds }, options);
  const listener = balancer && { host: LOOPBACK, port: balancer.port };
  const given = listener ? pointAtBalancer(selectEntries([merged]).cluster, { balancer: listener, seeds }) : merged;

  const guard = startSelf(["run-guard", id], ["pipe", "ignore", "ignore"], parse(path).root);
  guard.stdin?.on("error", () => {});
  try {
    await mkdir(folderOfRun(id), { mode: 0o700 });
    await writeFile(path, given.text, { mode: 0o600 });
    const env = { ...process.env, KUBECONFIG: path };
    const ending = await runInForeground(command, env, (pid) => guard.stdin?.write(String(pid)));
    for (const warning of await carryBack({
      given,
      paths,
      found: files.original,
      listener,
      isSwitch: command.includes("use-context"),
    }))
      options.warn(warning);
    return ending;
  } finally {
    await rm(folderOfRun(id), { recursive: true, force: true });
    guard.kill("SIGKILL");
    await balancer?.close();
  }
}

async function startBalancer(found: Context, { log, warn }: RunOptions): Promise<EmbeddedBalancer> {
  const context = { ...found, tlsServerName: found.tlsServerName ?? NAME_IN_EVERY_CERTIFICATE };
  const balancer = new EmbeddedBalancer(log);
  await balancer.listen(0);
  await balancer.use(context).catch((error: unknown) => {
    warn(`other replicas are not discovered: ${messageOf(error)}`);
    return balancer.use(withoutUser(context));
  });
  const problem = await balancer.whyNotServing();
  if (problem) warn(`${problem}; --server names other apiservers to start from`);
  return balancer;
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
