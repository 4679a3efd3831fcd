import { once } from "node:events";
import type { Server } from "node:net";
import { type Endpoint, formatEndpoint, isWildcard } from "../base/address.js";
import { codeOf, ConfigError, messageOf } from "../base/errors.js";
import { SECOND, systemClock } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import type { Problem, Problems } from "./problems.js";

/** A port is usually held by our own predecessor, which exits within 2 s of SIGTERM. */
const RETRY_MS = 2 * SECOND;
/** The kernel lowers this to net.core.somaxconn. */
const BACKLOG = 4096;

const TOPIC_PREFIX = "port ";

const CAUSES: Readonly<Record<string, string>> = {
  EADDRINUSE: "another program has that port (ss -ltnp shows which)",
  EACCES: "a port below 1024 needs CAP_NET_BIND_SERVICE",
  EADDRNOTAVAIL: "this machine does not have that address",
  EAFNOSUPPORT: "IPv6 is off on this machine",
};

export interface PortOptions {
  /** The setting or field that chose this address. */
  readonly flag: string;
  /** `ifInUse` replaces the usual advice for a port that another program has. */
  readonly ifInUse?: string;
  /** This machine may lack the address without that being a problem, as with [::1] where IPv6 is off. */
  readonly mayBeAbsent?: boolean;
  readonly ipv6Only?: boolean;
  /** 0.0.0.0 stands for IPv6 too, as it does in Go programs. */
  readonly bothFamilies?: boolean;
  readonly retryMs?: number;
  readonly onOpen?: (() => void) | undefined;
}

export type Listener = Pick<Port, "server" | "endpoint" | "close">;

/** The ports that a daemon's status says it could not open. */
export function unopenedPorts(problems: readonly Problem[]): number[] {
  return problems.flatMap(({ topic }) => (topic.startsWith(TOPIC_PREFIX) ? [Number(topic.split(":").at(-1))] : []));
}

/** Opens a server's port, and keeps trying for as long as it cannot. */
export class Port {
  /** Why the port is not open. */
  failure: string | undefined;
  private readonly opening = new PeriodicTask(systemClock, () => this.attempt());

  constructor(
    readonly server: Server,
    readonly endpoint: Endpoint,
    private readonly problems: Problems,
    private readonly options: PortOptions,
  ) {
    // A failed accept is the loss of one connection, and must not end the process.
    server.on("error", () => {});
  }

  /** Resolves after the first attempt, whatever came of it. */
  open(): Promise<void> {
    return this.opening.run();
  }

  close(): void {
    this.server.close();
    // An attempt may be under way.
    void this.opening.stop().then(() => {
      if (this.server.listening) this.server.close();
      this.problems.set(TOPIC_PREFIX + formatEndpoint(this.endpoint), undefined);
    });
  }

  private async attempt(): Promise<number> {
    const { flag, ifInUse, mayBeAbsent, ipv6Only, bothFamilies, retryMs = RETRY_MS } = this.options;
    const host = bothFamilies && isWildcard(this.endpoint.host) ? undefined : this.endpoint.host;
    const address = formatEndpoint(this.endpoint);
    try {
      await once(this.server.listen({ ...this.endpoint, host, ipv6Only, backlog: BACKLOG }), "listening");
      this.failure = undefined;
    } catch (error) {
      const code = codeOf(error) ?? "";
      const absent = mayBeAbsent && (code === "EADDRNOTAVAIL" || code === "EAFNOSUPPORT");
      const remedy = (code === "EADDRINUSE" && ifInUse) || `${flag} sets the address`;
      this.failure = absent ? undefined : `cannot listen on ${address}: ${CAUSES[code] ?? messageOf(error)}; ${remedy}`;
    }
    this.problems.set(TOPIC_PREFIX + address, this.failure);
    if (this.failure !== undefined) return retryMs;
    void this.opening.stop();
    this.options.onOpen?.();
    return retryMs;
  }
}

const FIRST_INHERITED_FD = 3;

/** Listens on the sockets that systemd has passed in, and holds open across our restarts. There are none otherwise. */
export function adoptSockets(createServer: () => Server): Promise<Listener[]> {
  const count = Number(process.env.LISTEN_PID) === process.pid ? Number(process.env.LISTEN_FDS) : 0;
  const adopt = async (_: unknown, index: number): Promise<Listener> => {
    const server = createServer().on("error", () => {});
    await once(server.listen({ fd: FIRST_INHERITED_FD + index, backlog: BACKLOG }), "listening");
    const address = server.address();
    if (!address || typeof address === "string")
      throw new ConfigError("systemd passed a socket that is not a TCP port");
    return { server, endpoint: { host: address.address, port: address.port }, close: () => void server.close() };
  };
  return Promise.all(Array.from({ length: count }, adopt));
}
