// Runs `kubemoor credential`, the exec plugin of a converted kubeconfig. It sees that the balancer runs, and hands on the
// credentials of the original user.
import { parseArgs } from "node:util";
import { ConfigError } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { MINUTE, SECOND } from "../base/time/clock.js";
import { contentOf } from "../kubeconfig/credentials.js";
import { EXEC_API_VERSION, onDemandOf } from "../kubeconfig/edit/on-demand-entries.js";
import { runPlugin } from "../kubeconfig/exec-plugin.js";
import { type Context, contextFrom, defaultKubeconfigs, findEntry, readKubeconfigs } from "../kubeconfig/load.js";
import { ask, type BalancerPlace, type Loan } from "./control.js";
import { askOrStart, PortTakenError } from "./start.js";

/** A long-lived client runs the plugin this often, so it finds a balancer that was killed gone for no longer. */
const MAX_LIFETIME_MS = MINUTE;
/** Some clients renew a little before the expiry. One that returns sooner than this has had a 401. */
const EARLY_RETURN_MS = SECOND;
/** On Windows, another user could own the pipe's name. */
const IS_SOCKET_PRIVATE = process.platform !== "win32";

/** Resolves to the ExecCredential's text. Its flags are stored in kubeconfigs, so they never change. */
export async function answerAsPlugin(args: readonly string[], warn: (warning: string) => void): Promise<string> {
  const text = { type: "string", default: "" } as const;
  const { values } = parseArgs({ args: [...args], options: { kubeconfig: text, cluster: text, user: text } });
  const { path, ours, original, record } = await findEntries(values);
  const place = { id: record.id, port: ours.server.port };
  const idleMs = record.idleSeconds * SECOND;

  const client = `${process.ppid} ${values.user}`;
  const [ca, cert, key, token] = await Promise.all(
    [ours.ca, original.cert, original.key, original.token].map(contentOf),
  );
  // As in client-go, the user's own plugin runs only when the entry gives nothing else.
  const inner = (cert ?? token) === undefined ? original.exec : undefined;
  const credential = inner
    ? ((await recall(place, client)) ?? (await runPlugin(inner, original, ca, new AbortController().signal)))
    : { cert, key, token: token?.trim(), expiresAt: undefined };
  if (!credential.token && !credential.cert)
    throw new ConfigError(`the user "${values.user}" in ${path} has no certificate, token or plugin`);

  const returnsAt = Math.min(credential.expiresAt ?? Infinity, Date.now() + Math.min(MAX_LIFETIME_MS, idleMs / 2));
  const inline = (value: string | undefined): Context["ca"] => (value === undefined ? undefined : { inline: value });
  const secrets = { cert: inline(credential.cert), key: inline(credential.key), token: inline(credential.token) };
  const context = { ...ours, ca: inline(ca), ...(IS_SOCKET_PRIVATE && secrets) };
  const remember = inner && IS_SOCKET_PRIVATE ? { client, credential, returnsAt } : undefined;
  const { problem } = await askOrStart(place, { use: { context, idleMs }, remember }).catch((error: unknown) => {
    if (!(error instanceof PortTakenError)) throw error;
    throw new Error(`${error.message}. To choose another, run: kubemoor kubeconfig ${path} --on-demand --write`);
  });
  if (problem) warn(problem);

  const status = {
    token: credential.token,
    clientCertificateData: credential.cert,
    clientKeyData: credential.key,
    expirationTimestamp: new Date(returnsAt).toISOString(),
  };
  return JSON.stringify({ apiVersion: EXEC_API_VERSION, kind: "ExecCredential", status });
}

/** The file may have been moved or merged since its conversion, so the client's usual files are searched too. */
async function findEntries(names: Readonly<Record<"kubeconfig" | "cluster" | "user", string>>): Promise<{
  path: string;
  ours: Context;
  original: Context;
  record: NonNullable<ReturnType<typeof onDemandOf>>;
}> {
  for (const paths of [[names.kubeconfig], defaultKubeconfigs()]) {
    const files = await readKubeconfigs(paths).catch((error: unknown) =>
      error instanceof MissingFileError ? [] : Promise.reject(error),
    );
    const [cluster, user] = [findEntry(files, "cluster", names.cluster), findEntry(files, "user", names.user)];
    const record = cluster && onDemandOf(cluster);
    if (!cluster || !user || !record) continue;
    const original = contextFrom({
      cluster: findEntry(files, "cluster", record.cluster) ?? cluster,
      user,
      namespace: undefined,
    });
    return {
      path: cluster.file.path,
      ours: contextFrom({ cluster, user: undefined, namespace: undefined }),
      original,
      record,
    };
  }
  throw new ConfigError(
    `the cluster "${names.cluster}" and the user "${names.user}" are neither in ${names.kubeconfig} nor in KUBECONFIG; ` +
      "if the file has moved, run kubemoor kubeconfig FILE --on-demand --write on it",
  );
}

/** Our short expiry must not make a person log in every minute. So a client that returns on time gets the same credential again. */
async function recall(place: BalancerPlace, client: string): Promise<Loan["credential"] | undefined> {
  const loan = IS_SOCKET_PRIVATE ? (await ask(place, { recall: client }))?.loan : undefined;
  const now = Date.now();
  return loan &&
    now >= loan.returnsAt - EARLY_RETURN_MS &&
    now < (loan.credential.expiresAt ?? Infinity) - EARLY_RETURN_MS
    ? loan.credential
    : undefined;
}
