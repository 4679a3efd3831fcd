// Pointing a kubeconfig at the balancer, safely.
import { constants, copyFile, realpath, stat } from "node:fs/promises";
import { Channel } from "../api/channel.js";
import { TransportError } from "../api/transport-error.js";
import { chooseSeeds } from "../apiservers/discovery/membership.js";
import { isOwnAddress } from "../balancer/own-address.js";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { codeOf, ConfigError, messageOf } from "../base/errors.js";
import { readText, writeAtomically } from "../base/files.js";
import { readBody } from "../base/read-body.js";
import { SECOND } from "../base/time/clock.js";
import { YamlFile } from "../base/yaml-file.js";
import { Credentials } from "../kubeconfig/credentials.js";
import { type Context, contextOf } from "../kubeconfig/load.js";
import { pointAtBalancer } from "../kubeconfig/rewrite.js";

/** Time for the balancer to get past a replica that has just failed. */
const TRY_TIMEOUT_MS = 10 * SECOND;
const MAX_ANSWER_BYTES = 1024 * 1024;

export interface Adoption {
  readonly balancer: Endpoint;
  readonly servers: readonly Endpoint[];
  readonly contextName: string | undefined;
}

export function adoptedText(file: YamlFile, { balancer, servers, contextName }: Adoption): string {
  const serviceIps = [process.env.KUBERNETES_SERVICE_HOST];
  const seeds = chooseSeeds(servers, contextOf([file], contextName)).filter(
    (seed) => !isOwnAddress(seed, { listen: [balancer], serviceIps }),
  );
  if (seeds.length === 0)
    throw new ConfigError(`${file.path} names no apiserver but the balancer or the ClusterIP: give --server`);
  return pointAtBalancer(file, { balancer, seeds, contextName });
}

/** Replaces the file, once the new text has been shown to work. Resolves to the backup's path, if anything changed. */
export async function replaceKubeconfig(
  file: YamlFile,
  text: string,
  contextName: string | undefined,
): Promise<string | undefined> {
  await tryThroughBalancer(contextOf([new YamlFile(file.path, text)], contextName)).catch((error: unknown) => {
    throw new Error(`${file.path} is unchanged: ${messageOf(error)}`);
  });
  if (text === file.text) return undefined;

  // A link stays a link.
  const target = await realpath(file.path);
  if ((await readText(target)) !== file.text)
    throw new Error(`something else has just changed ${file.path}; run this again`);
  const backup = await backUp(target);
  await writeAtomically(target, text, await stat(target));
  return backup;
}

async function tryThroughBalancer(context: Context): Promise<void> {
  if (context.unsupported.length > 0) throw new Error(`it cannot be tried, since at ${context.unsupported.join("; ")}`);
  const identity = await new Credentials(context).current();
  const where = formatEndpoint(context.server);
  const channel = new Channel(context.server, { maxIdleConnections: 1 });
  // Any authenticated user may read /api, and anyone at all /version.
  const path = identity.anonymous ? "/api" : "/version";
  try {
    const response = await channel.send(identity, { path, signal: AbortSignal.timeout(TRY_TIMEOUT_MS) });
    await readBody(response, MAX_ANSWER_BYTES);
    if (response.statusCode !== 200) {
      throw new Error(
        `through the balancer at ${where}, ${path} answered ${response.statusCode}; check the file's credentials`,
      );
    }
  } catch (error) {
    if (!(error instanceof TransportError)) throw error;
    const next =
      error.failure === "refused" ? "start `kubemoor balancer` first" : "`kubemoor status` shows what it can reach";
    throw new Error(`a request through the balancer at ${where} failed (${error.message}); ${next}`);
  } finally {
    channel.disconnect();
  }
}

/** An earlier backup is never overwritten: the first one is the way back. */
async function backUp(path: string): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    const backup = `${path}.before-kubemoor${attempt === 1 ? "" : `-${attempt}`}`;
    try {
      await copyFile(path, backup, constants.COPYFILE_EXCL);
      return backup;
    } catch (error) {
      if (codeOf(error) !== "EEXIST") throw error;
    }
  }
}
