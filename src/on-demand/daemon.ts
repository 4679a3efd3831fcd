// The balancer that the credential plugin starts. It reads no kubeconfig, and exits when it is idle.
import { once } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { EmbeddedBalancer } from "../balancer/embedded.js";
import { codeOf, messageOf } from "../base/errors.js";
import { MINUTE, SECOND } from "../base/time/clock.js";
import type { Log } from "../daemon/log.js";
import {
  type BalancerPlace,
  type ControlAnswer,
  type ControlRequest,
  EXIT_PORT_TAKEN,
  folderOf,
  type Loan,
  type PluginEntries,
  socketOf,
} from "./control.js";

const LOOK_INTERVAL_MS = SECOND / 2;
/** The plugin that started this balancer speaks to it well within this time, or has been killed. */
const FIRST_USE_MS = MINUTE;
/** A client that has not come back for this long has probably ended, so its credential is dropped from memory. */
const LOAN_KEPT_MS = 10 * MINUTE;
/** Each edit of the kubeconfig gives every user in it a new digest, so the oldest are dropped. */
const MAX_KEPT_ENTRIES = 16;

/** Resolves to the exit code. */
export async function serveUntilIdle(place: BalancerPlace, log: Log): Promise<number> {
  const balancer = new EmbeddedBalancer(log, folderOf(place));
  // Whoever has the port is the one balancer, and may replace the socket's file.
  try {
    await balancer.listen(place.port);
  } catch (error) {
    if (codeOf(error) === "EADDRINUSE" || codeOf(error) === "EACCES") return EXIT_PORT_TAKEN;
    throw error;
  }
  const loans = new Map<string, Loan>();
  const entries = new Map<string, PluginEntries>();
  // This clock stops while the machine sleeps, and a credential's expiry does not. So no client outlasts the balancer.
  let [idleMs, usedAt] = [FIRST_USE_MS, performance.now()];

  const answer = async ({ use, remember, recall, keepEntries, entriesOf }: ControlRequest): Promise<ControlAnswer> => {
    usedAt = performance.now();
    if (remember) loans.set(remember.client, remember);
    if (keepEntries) entries.set(keepEntries.digest, keepEntries.entries);
    for (const digest of [...entries.keys()].slice(0, -MAX_KEPT_ENTRIES)) entries.delete(digest);
    if (!use) return { loan: loans.get(recall ?? ""), entries: entries.get(entriesOf ?? "") };
    idleMs = use.idleMs;
    const problem = await balancer.use(use.context).then(() => balancer.whyNotServing(), messageOf);
    usedAt = performance.now();
    return { problem };
  };

  const control = await openControlSocket(place, answer);
  log.info({ port: place.port }, `listening on 127.0.0.1:${place.port}`);
  while (performance.now() - usedAt < idleMs) {
    await sleep(LOOK_INTERVAL_MS);
    if (balancer.hasConnections) usedAt = performance.now();
    for (const { client, returnsAt } of loans.values()) if (Date.now() - returnsAt > LOAN_KEPT_MS) loans.delete(client);
    // Once somebody has deleted the folder, no plugin could tell this balancer from a stranger on its port.
    if (process.platform !== "win32" && !existsSync(socketOf(place))) break;
  }
  log.info({}, "exiting, since it is idle or its folder is gone");
  control.close();
  await balancer.close();
  return 0;
}

async function openControlSocket(
  place: BalancerPlace,
  answer: (request: ControlRequest) => Promise<ControlAnswer>,
): Promise<Server> {
  const serve = (socket: Socket): void => {
    // A plugin that was killed needs no answer.
    const lines = createInterface({ input: socket }).on("error", () => {});
    lines.once("line", (line) => {
      const answering = Promise.resolve(line).then(JSON.parse).then(answer);
      void answering.then(
        (result) => socket.end(JSON.stringify(result)),
        () => socket.destroy(),
      );
    });
  };
  if (process.platform !== "win32") rmSync(socketOf(place), { force: true });
  const server = createServer(serve).listen(socketOf(place));
  await once(server, "listening");
  return server;
}
