// Runs `kubemoor credential`, the exec plugin of a converted kubeconfig. It sees that the balancer runs, and hands on the
// credentials of the original user.
import { createHash } from "node:crypto";
import { parseArgs } from "node:util";
import { ConfigError } from "../base/errors.js";
import { readTextIfExists } from "../base/files.js";
import { MINUTE, SECOND } from "../base/time/clock.js";
import { VERSION } from "../base/version.js";
import type { runPlugin } from "../kubeconfig/exec-plugin.js";
import type { Context } from "../kubeconfig/load.js";
import { contentOf } from "../kubeconfig/material.js";
import { ask, type BalancerPlace, type ControlRequest, type Loan, type PluginEntries } from "./control.js";
import type { EntryNames, findEntries } from "./entries.js";
import { askOrStart, PortTakenError } from "./start.js";

/** A long-lived client runs the plugin this often, so it finds a balancer that was killed gone for no longer. */
const MAX_LIFETIME_MS = MINUTE;
/** Some clients renew a little before the expiry. One that returns sooner than this has had a 401. */
const EARLY_RETURN_MS = SECOND;
/** On Windows, another user could own the pipe's name. */
const IS_SOCKET_PRIVATE = process.platform !== "win32";

/** Loading these takes as long as starting Node, so the plugin does without them when it can. */
type ParserLoader = () => Promise<{ findEntries: typeof findEntries; runPlugin: typeof runPlugin }>;

/** Resolves to the ExecCredential's text. Its flags are stored in kubeconfigs, so they never change. */
export async function answerAsPlugin(
  args: readonly string[],
  loadParsers: ParserLoader,
  warn: (warning: string) => void,
): Promise<string> {
  const text = { type: "string", default: "" } as const;
  const options = { kubeconfig: text, cluster: text, user: text, balancer: text };
  const { values } = parseArgs({ args: [...args], options });
  const { entries, keepEntries } = await readEntries(values, values.balancer, loadParsers);
  const { apiVersion, path, place, idleMs, ours, original } = entries;

  const client = `${process.ppid} ${values.user}`;
  const [ca, cert, key, token] = await Promise.all(
    [ours.ca, original.cert, original.key, original.token].map(contentOf),
  );
  // As in client-go, the user's own plugin runs only when the entry gives nothing else.
  const inner = (cert ?? token) === undefined ? original.exec : undefined;
  const credential = inner
    ? ((await recall(place, client)) ??
      (await (await loadParsers()).runPlugin(inner, original, ca, new AbortController().signal)))
    : { cert, key, token: token?.trim(), expiresAt: undefined };
  if (!credential.token && !credential.cert)
    throw new ConfigError(`the user "${values.user}" in ${path} has no certificate, token or plugin`);

  const returnsAt = Math.min(credential.expiresAt ?? Infinity, Date.now() + Math.min(MAX_LIFETIME_MS, idleMs / 2));
  const inline = (value: string | undefined): Context["ca"] => (value === undefined ? undefined : { inline: value });
  const secrets = { cert: inline(credential.cert), key: inline(credential.key), token: inline(credential.token) };
  const context = { ...ours, ca: inline(ca), ...(IS_SOCKET_PRIVATE && secrets) };
  const remember = inner && IS_SOCKET_PRIVATE ? { client, credential, returnsAt } : undefined;
  const { problem } = await askOrStart(place, { use: { context, idleMs }, remember, keepEntries }).catch(
    (error: unknown) => {
      if (!(error instanceof PortTakenError)) throw error;
      throw new Error(`${error.message}. To choose another, run: kubemoor kubeconfig ${path} --on-demand --write`);
    },
  );
  if (problem) warn(problem);

  const status = {
    token: credential.token,
    clientCertificateData: credential.cert,
    clientKeyData: credential.key,
    expirationTimestamp: new Date(returnsAt).toISOString(),
  };
  return JSON.stringify({ apiVersion, kind: "ExecCredential", status });
}

/** `balancer` is ID:PORT. It is only a hint, since a balancer answers only for a file whose text it has seen. */
async function readEntries(
  names: EntryNames,
  balancer: string,
  loadParsers: ParserLoader,
): Promise<{ entries: PluginEntries; keepEntries?: ControlRequest["keepEntries"] }> {
  const digestOf = (text: string | undefined): string =>
    createHash("sha256")
      .update(JSON.stringify([VERSION, names, text]))
      .digest("hex");
  const [, id, port] = /^([\da-f]{8}):(\d+)$/.exec(balancer) ?? [];
  if (id && IS_SOCKET_PRIVATE) {
    const entriesOf = digestOf(await readTextIfExists(names.kubeconfig));
    const { entries } = (await ask({ id, port: Number(port) }, { entriesOf })) ?? {};
    if (entries) return { entries };
  }
  const { entries, text } = await (await loadParsers()).findEntries(names);
  return { entries, keepEntries: text && IS_SOCKET_PRIVATE ? { digest: digestOf(text), entries } : undefined };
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
