// Runs `kubemoor credential`, the exec plugin of a converted kubeconfig. It sees that the balancer runs, and hands on the
// credentials that its arguments name.
import { ConfigError } from "../../base/errors.js";
import { MissingFileError } from "../../base/files.js";
import { MINUTE, SECOND } from "../../base/time/clock.js";
import { ask, IS_SOCKET_PRIVATE, type Loan, type UserCredential } from "../balancer/control.js";
import { askOrStart } from "../balancer/start.js";
import { parseArguments } from "./arguments.js";
import { type Caller, readCaller } from "./caller.js";
import { findCopies } from "./copies.js";
import type * as slowPaths from "./slow-paths.js";
import { type PluginTask, type PluginUser, taskOf } from "./task.js";

/** A long-lived client runs the plugin this often, so it finds a balancer that was killed gone for no longer. */
const MAX_PERIOD_MS = MINUTE;
/** Python renews this long before the expiry, and would run the plugin for every request. Others renew a minute early. */
const EARLY_RENEWAL_MS = 5 * MINUTE;
/** A client that returns sooner than its period, less this, has had a 401. */
const EARLY_RETURN_MS = SECOND;

interface PluginRun {
  /** The arguments start with the command's name. */
  readonly args: readonly string[];
  loadSlowPaths(): Promise<typeof slowPaths>;
  warn(warning: string): void;
}

/** Resolves to the ExecCredential's text. */
export async function answerAsPlugin(run: PluginRun): Promise<string> {
  const { args, loadSlowPaths } = run;
  const caller = readCaller(process.env.KUBERNETES_EXEC_INFO);
  const parsed = parseArguments(args);
  const task = parsed ? await taskOf(parsed, caller) : await (await loadSlowPaths()).versionOneTask(args.slice(1));
  const { apiVersion, balancers } = task;
  if (process.env.HTTPS_PROXY || process.env.https_proxy)
    for (const { server } of balancers) (await loadSlowPaths()).refuseBehindProxy(server);

  // Two users of one login may differ in nothing but its environment.
  const client = JSON.stringify([process.ppid, args, process.env]);
  const { credential, mayProbe, isKeyInEntry } = await obtainCredential(run, task, caller, client);
  const periodMs = Math.min(MAX_PERIOD_MS, ...balancers.map(({ idleSeconds }) => (idleSeconds * SECOND) / 2));
  const validForMs = periodMs + (caller.isClientGo ? 0 : EARLY_RENEWAL_MS);
  const now = Date.now();
  const ownExpiry = credential.expiresAt ?? Infinity;
  const expiresAt = balancers.length > 0 ? Math.min(ownExpiry, now + validForMs) : ownExpiry;
  // A client that was told the real expiry returns only when it would have logged in again anyway.
  const returnsAt = expiresAt < ownExpiry ? now + periodMs : ownExpiry;
  const remember = IS_SOCKET_PRIVATE ? { client, credential, returnsAt } : undefined;

  const serve = async ({ id, port, idleSeconds, ...cluster }: PluginTask["balancers"][number]): Promise<void> => {
    const forProbes = mayProbe && IS_SOCKET_PRIVATE ? credential : undefined;
    const use = {
      ...cluster,
      credential: forProbes,
      idleMs: idleSeconds * SECOND,
      clientPid: process.ppid,
      validForMs,
    };
    const { problem, isPortTaken } = await askOrStart({ id, port }, { use, remember });
    if (problem) run.warn(problem);
    if (isPortTaken)
      throw new Error(
        `another program has port ${port}. To choose another, run: kubemoor kubeconfig FILE --on-demand --write`,
      );
  };
  await Promise.all(balancers.map(serve));

  const status = {
    token: credential.token,
    clientCertificateData: credential.cert,
    // With the key of its own entry, a client cannot use this certificate once that entry has other credentials.
    clientKeyData: isKeyInEntry && caller.isClientNode ? undefined : credential.key,
    expirationTimestamp: Number.isFinite(expiresAt) ? new Date(expiresAt).toISOString() : undefined,
  };
  return JSON.stringify({ apiVersion, kind: "ExecCredential", status });
}

async function obtainCredential(
  run: PluginRun,
  task: PluginTask,
  caller: Caller,
  client: string,
): Promise<{ credential: UserCredential; mayProbe: boolean; isKeyInEntry?: boolean }> {
  const [balancer] = task.balancers;
  const recall = async (): Promise<Loan | undefined> =>
    balancer && IS_SOCKET_PRIVATE ? (await ask(balancer, { recall: client }))?.loan : undefined;
  let user: PluginUser;
  try {
    user = await task.readUser();
  } catch (error) {
    // A client keeps what was embedded in memory, so it must outlive a temporary folder.
    const loan = error instanceof MissingFileError ? await recall() : undefined;
    if (!loan) throw error;
    return { credential: loan.credential, mayProbe: false };
  }
  const { credential, login, mayProbe } = user;
  if (credential.cert && !caller.isClientGo) {
    await refuseIfReplaced(run, caller);
    // An apiserver goes by the certificate, and Python would take only the token.
    return { credential: { ...credential, token: undefined }, mayProbe, isKeyInEntry: user.isKeyInEntry };
  }
  // As in client-go, the user's own plugin runs only when the entry gives nothing else.
  if (credential.cert ?? credential.token) return { credential, mayProbe };
  if (!login) throw new ConfigError("this user has no certificate, token or plugin");
  const loan = await recall();
  if (loan && isStillGood(loan)) return { credential: loan.credential, mayProbe };
  // The balancers start during the login. If one cannot, the request that follows says why.
  const starting = Promise.allSettled(task.balancers.map((each) => askOrStart(each, {})));
  const loggingIn = run
    .loadSlowPaths()
    .then(({ runPlugin }) => runPlugin(login.plugin, login.cluster, new AbortController().signal));
  return { credential: await loggingIn.finally(() => starting), mayProbe };
}

/** Our short expiry must not make a person log in every minute. So a client that returns on time gets the same credential again. */
function isStillGood({ returnsAt, credential }: Loan): boolean {
  const soon = Date.now() + EARLY_RETURN_MS;
  return soon >= returnsAt && soon < (credential.expiresAt ?? Infinity);
}

async function refuseIfReplaced({ args, loadSlowPaths }: PluginRun, caller: Caller): Promise<void> {
  for (const { path, text } of await findCopies(args[1] ?? "", caller))
    if (/(client-certificate(-data)?|token(File)?)["']?\s*:/.test(text))
      (await loadSlowPaths()).refuseIfReplaced(path, text, args, caller);
}
