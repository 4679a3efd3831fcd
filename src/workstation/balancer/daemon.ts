// The balancer that the credential plugin starts. It reads no kubeconfig, and exits when it is idle. While another user's balancer for
// the same cluster has the port, this one stands by, and takes the port when that exits.
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { EmbeddedBalancer } from "../../balancer/embedded.js";
import { parseServer } from "../../base/address.js";
import { codeOf, messageOf } from "../../base/errors.js";
import type { Log } from "../../daemon/log.js";
import { isRunning } from "../../kernel/children.js";
import { type Context, type Material, NAME_IN_EVERY_CERTIFICATE } from "../../kubeconfig/load.js";
import { Borrowers } from "./borrowers.js";
import {
  ask,
  type BalancerPlace,
  type BalancerUse,
  type ControlAnswer,
  type ControlRequest,
  fileOf,
  IS_SOCKET_PRIVATE,
  LOOPBACK,
} from "./control.js";
import { stateFolder } from "./folders.js";

/** A client that dials between one balancer's exit and the next one's look is refused. */
const LOOK_INTERVAL_MS = 250;

export async function serveUntilIdle(place: BalancerPlace, log: Log): Promise<void> {
  if (await ask(place, {})) return;
  await new OnDemandBalancer(place, log).serve();
}

class OnDemandBalancer {
  private readonly balancer: EmbeddedBalancer;
  private readonly borrowers = new Borrowers(() => performance.now(), isRunning);
  private readonly stopping = new AbortController();
  private lastUse: BalancerUse | undefined;
  private listening: Promise<void> | undefined;

  constructor(
    private readonly place: BalancerPlace,
    private readonly log: Log,
  ) {
    this.balancer = new EmbeddedBalancer(log, {
      stateDir: stateFolder(place.id),
      onConnection: () => this.borrowers.noteUse(),
    });
  }

  async serve(): Promise<void> {
    const { signal } = this.stopping;
    await this.balancer.loadState();
    await this.takePort();
    if (!this.hasPort) this.log.info({}, `another program has port ${this.place.port}, so this balancer stands by`);
    const control = await openControlSocket(this.place, (request) => this.answer(request));
    while (!signal.aborted && !this.borrowers.areAllGone()) {
      await this.takePort();
      await sleep(LOOK_INTERVAL_MS, undefined, { signal }).catch(() => {});
      if (this.balancer.hasConnections) this.borrowers.noteUse();
    }
    this.log.info({}, `exiting, since it ${signal.aborted ? "was stopped" : "is idle"}`);
    await Promise.all([once(control.close(), "close"), this.balancer.close()]);
  }

  private get hasPort(): boolean {
    return this.balancer.port !== 0;
  }

  private async takePort(): Promise<void> {
    if (this.hasPort) return;
    const { port } = this.place;
    this.listening ??= this.balancer
      .listen(port)
      .then(
        () => this.log.info({ port }, `listening on ${LOOPBACK}:${port}`),
        (error: unknown) => (codeOf(error) === "EADDRINUSE" ? undefined : Promise.reject(error)),
      )
      .finally(() => (this.listening = undefined));
    await this.listening;
  }

  private async answer({ use, remember, recall, stop }: ControlRequest): Promise<ControlAnswer> {
    if (stop) this.stopping.abort();
    if (use) this.borrowers.lend(use, remember);
    const outcome = use && (await this.serveFor(use));
    const { place, hasPort, lastUse, balancer } = this;
    const { replicas } = balancer;
    const status = {
      ...place,
      pid: process.pid,
      server: lastUse?.server,
      hasPort,
      replicas,
      log: fileOf(place, "log"),
    };
    return { status, ...outcome, loan: this.borrowers.recall(recall ?? "") };
  }

  private async serveFor(use: BalancerUse): Promise<Pick<ControlAnswer, "problem" | "isPortTaken">> {
    const { balancer, place } = this;
    this.lastUse = { ...use, credential: use.credential ?? this.lastUse?.credential };
    const problem = await balancer.use(contextFor(place, this.lastUse)).then(() => balancer.whyNotServing(), messageOf);
    await this.takePort();
    // Whoever has the port is only a hint, so TLS must show that it leads to this cluster.
    const isPortTaken = !this.hasPort && !(await balancer.leadsToCluster({ host: LOOPBACK, port: place.port }));
    this.borrowers.noteUse();
    return { problem, isPortTaken };
  }
}

function contextFor({ port }: BalancerPlace, { seeds, tlsServerName, ca, credential }: BalancerUse): Context {
  const inline = (text: string | undefined): Material | undefined =>
    text === undefined ? undefined : { inline: text };
  return {
    server: { host: LOOPBACK, port },
    servers: seeds.map((seed) => parseServer(seed)),
    tlsServerName: tlsServerName ?? NAME_IN_EVERY_CERTIFICATE,
    ca: inline(ca),
    cert: inline(credential?.cert),
    key: inline(credential?.key),
    token: inline(credential?.token),
    unsupported: [],
  };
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
  const path = fileOf(place, "sock");
  if (IS_SOCKET_PRIVATE) rmSync(path, { force: true });
  const server = createServer(serve).listen(path);
  await once(server, "listening");
  return server;
}
