import { existsSync, readFileSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Replica } from "../../apiservers/health/replica.js";
import type { Picker } from "../../apiservers/picker/picker.js";
import { MINUTE, SECOND, systemClock, Timer } from "../../base/time/clock.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import { Connection, type ConnectionOwner } from "./connection.js";

/** These descriptors are kept back for probes, the admin port and files, so that failover works when connections are at their limit. */
const RESERVED_DESCRIPTORS = 96;
/** Requests in flight get this long at a stop, which leaves time to exit within 2 s of SIGTERM. */
const SHUTDOWN_GRACE_MS = 1.7 * SECOND;
const SHUTDOWN_POLL_MS = 25;
/** TCP keepalives find clients on other machines that have vanished. Over loopback they never fail, so they end no watch. */
const CLIENT_KEEPALIVE_MS = 5 * MINUTE;
/** Refusals count as over once there has been none for this long. */
const REFUSALS_OVER_MS = 10 * SECOND;

export type Refusal = "limit" | "local" | "unreachable";

/** The relay accepts clients' connections, resets those of an ejected replica, and closes them all at a stop. */
export class Relay {
  readonly connections = new Set<Connection>();
  readonly limit: number;
  readonly bytes = { toReplicas: 0, toClients: 0 };
  readonly refused: Record<Refusal, number> = { limit: 0, local: 0, unreachable: 0 };
  accepted = 0;
  private readonly owner: ConnectionOwner;
  private readonly refusalsOver = new Timer(systemClock);

  constructor(
    picker: Picker,
    private readonly maxConnections: number,
    private readonly problems: Pick<Problems, "set">,
  ) {
    const descriptors = descriptorLimit();
    this.limit = Math.max(1, Math.min(maxConnections, Math.floor((descriptors - RESERVED_DESCRIPTORS) / 2)));
    if (this.limit < maxConnections) {
      const wanted = 2 * maxConnections + RESERVED_DESCRIPTORS;
      problems.set(
        "limit",
        `${descriptors} file descriptors allow only ${this.limit} connections; raise LimitNOFILE to ${wanted}, or lower --max-connections`,
      );
    }
    this.owner = {
      replicas: () => picker.order,
      bytes: this.bytes,
      failed: (why) => this.noteRefusal(why),
      closed: (connection) => this.connections.delete(connection),
    };
  }

  /** A client that `admits` turns down is reset. */
  createServer(admits: (client: Socket) => boolean = () => true): Server {
    const keepAlive = { keepAlive: true, keepAliveInitialDelay: CLIENT_KEEPALIVE_MS };
    return createServer({ allowHalfOpen: true, pauseOnConnect: true, noDelay: true, ...keepAlive }, (client) =>
      admits(client) ? this.accept(client) : client.on("error", () => {}).resetAndDestroy(),
    );
  }

  connectionsTo(replica: Replica): Connection[] {
    return [...this.connections].filter((connection) => connection.replica === replica);
  }

  /** Returns how many connections it ended or moved. */
  resetConnectionsTo(replica: Replica): number {
    const affected = this.connectionsTo(replica);
    for (const connection of affected) connection.leaveReplica();
    return affected.length;
  }

  /** A watch never ends, so this waits only for requests in flight: until every connection is quiet. */
  async closeWhenQuiet(): Promise<void> {
    const deadline = performance.now() + SHUTDOWN_GRACE_MS;
    const allQuiet = (): boolean => [...this.connections].every((connection) => connection.isQuiet(performance.now()));
    while (performance.now() < deadline && !allQuiet()) await sleep(SHUTDOWN_POLL_MS);
    for (const connection of this.connections) connection.close();
  }

  private accept(client: Socket): void {
    if (this.connections.size >= this.limit && !this.makeRoom()) {
      client.on("error", () => {}).resetAndDestroy();
      return this.noteRefusal("limit");
    }
    this.accepted++;
    this.connections.add(new Connection(client, this.owner));
  }

  /** Ends the connection that the server closed longest ago, if there is one. A live connection is never ended for this. */
  private makeRoom(): boolean {
    let oldest: Connection | undefined;
    for (const each of this.connections)
      if ((each.serverClosedAt ?? Infinity) < (oldest?.serverClosedAt ?? Infinity)) oldest = each;
    oldest?.close();
    return oldest !== undefined && this.connections.delete(oldest);
  }

  private noteRefusal(why: Refusal): void {
    this.refused[why]++;
    const limit = this.limit < this.maxConnections ? "the file descriptor limit (LimitNOFILE)" : "--max-connections";
    const cause = {
      limit: `${this.limit} connections are open, which is all that ${limit} allows`,
      local: "this machine is out of file descriptors or memory",
      unreachable: "no replica can be reached",
    }[why];
    // With no replica reachable, `status` already fails for that, and must pass as soon as one is back.
    const details = why === "unreachable" ? {} : AFFECTS_TRAFFIC;
    this.problems.set("connections", `new connections are being refused: ${cause}`, details);
    this.refusalsOver.set(REFUSALS_OVER_MS, () => this.problems.set("connections", undefined));
  }
}

function descriptorLimit(): number {
  if (!existsSync("/proc/self/limits")) return Infinity;
  return Number(/^Max open files\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1] ?? Infinity);
}
