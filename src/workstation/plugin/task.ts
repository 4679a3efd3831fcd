// Works out what one run of the plugin has to do, from its arguments and from what its client says.
import { existsSync, realpathSync } from "node:fs";
import { dirname } from "node:path";
import { ConfigError } from "../../base/errors.js";
import { readText } from "../../base/files.js";
import { defaultKubeconfigs } from "../../kubeconfig/default-paths.js";
import type { ExecCluster, ExecPlugin } from "../../kubeconfig/exec-plugin.js";
import { contentOf } from "../../kubeconfig/material.js";
import { urlOf, type UserCredential } from "../balancer/control.js";
import type { BalancerArguments, PluginArguments } from "./arguments.js";
import type { Caller } from "./caller.js";
import { type EmbeddedFields, findPrivateFile } from "./private-file.js";

export type WantedBalancer = Omit<BalancerArguments, "caPath" | "caData"> & { readonly ca: string | undefined };

export interface PluginUser {
  /** The entry's own certificate and token. */
  readonly credential: UserCredential;
  readonly login: { readonly plugin: ExecPlugin; readonly cluster: ExecCluster | undefined } | undefined;
  /** The credential is known to be for these balancers' clusters, so their probes may use it. */
  readonly mayProbe: boolean;
  /** The calling entry has the certificate's key, unless it was given other credentials. */
  readonly isKeyInEntry: boolean;
}

export interface PluginTask {
  readonly apiVersion: string;
  readonly balancers: readonly WantedBalancer[];
  readUser(): Promise<PluginUser>;
}

/** A client that names its cluster gets only that one's balancer, and none if its context is not converted. */
export async function taskOf(args: PluginArguments, caller: Caller): Promise<PluginTask> {
  const wanted = args.balancers.filter(({ port }) => !caller.cluster || caller.cluster.server === urlOf(port));
  const withCa = async ({ caPath, caData, ...balancer }: BalancerArguments): Promise<WantedBalancer> => {
    const told = decode(caller.cluster?.["certificate-authority-data"]);
    const stored = decode(caData);
    return { ...balancer, ca: told ?? (caPath ? await contentOf({ file: caPath, ifUnreadable: stored }) : stored) };
  };
  return {
    apiVersion: caller.apiVersion ?? args.apiVersion,
    balancers: await Promise.all(wanted.map(withCa)),
    readUser: () => readUser(args, caller, wanted[0]),
  };
}

async function readUser(
  args: PluginArguments,
  caller: Caller,
  balancer: BalancerArguments | undefined,
): Promise<PluginUser> {
  const { paths, login } = args;
  const user = args.privateFile === undefined ? {} : embeddedFields(args.privateFile);
  const read = async (path: string | undefined): Promise<string | undefined> => path && readText(path);
  const cert = decode(user["client-certificate-data"]) ?? (await read(paths["client-certificate"]));
  const key = cert && (decode(user["client-key-data"]) ?? (await read(paths["client-key"])));
  // As in client-go, the file wins, since it is the one that rotates.
  const token = paths.tokenFile ? await contentOf({ file: paths.tokenFile, ifUnreadable: user.token }) : user.token;
  const plugin = login && {
    ...login,
    args: [...login.args],
    apiVersion: (caller.apiVersion ?? args.apiVersion) as ExecPlugin["apiVersion"],
  };
  const cluster = balancer
    ? { ...caller.cluster, server: balancer.server, "tls-server-name": balancer.tlsServerName }
    : caller.cluster;
  return {
    credential: { cert, key, token: token?.trim() },
    login: plugin && { plugin, cluster: caller.cluster && cluster },
    // A file or a login may by now yield another cluster's credential, for a context that was pointed there.
    mayProbe: caller.cluster !== undefined || (!login && Object.keys(paths).length === 0),
    isKeyInEntry: true,
  };
}

/** Paths that were relative lead into the first folder, which by now may be another user's or another cluster's. */
function embeddedFields(recorded: string): EmbeddedFields {
  const { path, user, relativePaths } = findPrivateFile(recorded, defaultKubeconfigs());
  if (relativePaths && !(existsSync(recorded) && realpathSync(path) === realpathSync(recorded)))
    throw new ConfigError(
      `this kubeconfig's folder was moved or copied to ${dirname(dirname(path))}, and its user still names files in ${dirname(dirname(recorded))}; run: kubemoor kubeconfig FILE --on-demand --write`,
    );
  return user;
}

function decode(base64: string | undefined): string | undefined {
  return base64 ? Buffer.from(base64, "base64").toString() : undefined;
}
