import { existsSync, readFileSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import type { Replica } from "../../apiservers/health/replica.js";
import type { Picker } from "../../apiservers/picker/picker.js";
import { messageOf } from "../../base/errors.js";
import { type Cancel, foregroundClock, SECOND, systemClock, Timer } from "../../base/time/clock.js";
import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import type { Admission } from "./admission.js";
import { closeEachWhenQuiet } from "./closing.js";
import { Connection, type ConnectionOwner } from "./connection.js";
import { EbbWatch } from "./ebb.js";
import { Keepalive } from "./keepalive.js";
import { dropSpareBuffers } from "./splice.js";

/** Some descriptors are kept back for probes, the admin port and files, so that failover works when connections are at their limit. */
const RESERVED_DESCRIPTORS = 96;
/** Refusals count as over once there has been none for this long. */
const REFUSALS_OVER_MS = 10 * SECOND;

const FAILURES = {
  local: "this machine is out of file descriptors or memory",
  unreachable: "no replica can be reached",
};

export type Refusal = "limit" | "local" | "unreachable";

export interface RelayOptions {
  readonly maxConnections: number;
  /** The process's relays share its file descriptors equally, so that none can starve another. Their number defaults to 1. */
  readonly relays?: number;
  /** Without it, connections go to whoever comes first. */
  readonly admission?: Admission;
  /** Hears that a burst of connections has left, and that their memory is garbage. */
  readonly onEbb?: () => void;
}

/** The relay accepts clients' connections, resets those of an ejected replica, and closes them all at a stop. */
export class Relay {
  readonly connections = new Set<Connection>();
  readonly limit: number;
  readonly bytes = { toReplicas: 0, toClients: 0 };
  readonly refused: Record<Refusal, number> = { limit: 0, local: 0, unreachable: 0 };
  accepted = 0;
  timedOut = 0;
  private readonly owner: ConnectionOwner;
  private readonly keepalive: Keepalive;
  /** The server has closed these connections, and the oldest comes first. */
  private readonly closedByServer = new Set<Connection>();
  private readonly admissions = new Map<Connection, Cancel>();
  private readonly refusalsOver = new Timer(systemClock);
  private readonly ebb = new EbbWatch(systemClock, () => {
    dropSpareBuffers();
    this.options.onEbb?.();
  });
  private refusing: Refusal | undefined;

  constructor(
    picker: Picker,
    private readonly problems: Pick<Problems, "set">,
    private readonly options: RelayOptions,
  ) {
    const { maxConnections, relays = 1 } = options;
    const descriptors = descriptorLimit();
    this.limit = Math.max(1, Math.min(maxConnections, Math.floor((descriptors - RESERVED_DESCRIPTORS) / 2 / relays)));
    if (this.limit < maxConnections) {
      const wanted = 2 * relays * maxConnections + RESERVED_DESCRIPTORS;
      problems.set(
        "limit",
        `${descriptors} file descriptors allow only ${this.limit} connections; raise LimitNOFILE to ${wanted}, or lower --max-connections`,
      );
    }
    this.keepalive = new Keepalive(this.connections, (error) =>
      problems.set(
        "keepalive",
        error ? `a connection whose server side is gone may hang for minutes: ${messageOf(error)}` : undefined,
      ),
    );
    this.owner = {
      replicas: () => picker.usable,
      bytes: this.bytes,
      failed: (why) => this.noteRefusal(why, FAILURES[why]),
      timedOut: () => this.timedOut++,
      serverClosed: (connection) => this.closedByServer.add(connection),
      closed: (connection) => this.forget(connection),
    };
  }

  /** A client for which `isForUs` is false is reset, and not counted. */
  createServer(isForUs: (client: Socket) => boolean = () => true): Server {
    return createServer({ allowHalfOpen: true, pauseOnConnect: true, noDelay: true }, (client) =>
      isForUs(client) ? this.accept(client) : refuse(client),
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

  closeWhenQuiet(): Promise<void> {
    return closeEachWhenQuiet(this.connections, foregroundClock);
  }

  private accept(client: Socket): void {
    let cause = this.whyRefused(client);
    while (cause && this.makeRoom()) cause = this.whyRefused(client);
    if (cause) {
      refuse(client);
      return this.noteRefusal("limit", cause);
    }
    this.accepted++;
    // The connection takes the socket's handle, and its addresses with it.
    const release = this.options.admission?.admitted?.(client);
    const connection = new Connection(client, this.owner);
    this.connections.add(connection);
    this.ebb.note(this.connections.size);
    if (release) this.admissions.set(connection, release);
    this.keepalive.start();
  }

  private whyRefused(client: Socket): string | undefined {
    const { limit, connections, options } = this;
    const free = limit - connections.size;
    const cause = free > 0 ? options.admission?.whyRefused(client, free, limit) : "all are open";
    const source = limit < options.maxConnections ? "the file descriptor limit (LimitNOFILE)" : "--max-connections";
    return cause && `of the ${limit} that ${source} allows, ${cause}`;
  }

  /** Ends the connection that the server closed longest ago, if there is one. A live connection is never ended for this. */
  private makeRoom(): boolean {
    const [oldest] = this.closedByServer;
    if (!oldest) return false;
    oldest.close();
    this.forget(oldest);
    return true;
  }

  private forget(connection: Connection): void {
    this.connections.delete(connection);
    this.ebb.note(this.connections.size);
    this.closedByServer.delete(connection);
    this.admissions.get(connection)?.();
    this.admissions.delete(connection);
  }

  private noteRefusal(why: Refusal, cause: string): void {
    this.refused[why]++;
    // With no replica reachable, `status` already fails for that, and must pass as soon as one is back.
    const details = why === "unreachable" ? {} : AFFECTS_TRAFFIC;
    // In a flood the cause differs from one client to the next, and each change would be a line in the log.
    if (why !== this.refusing) this.problems.set("connections", `new connections are being refused: ${cause}`, details);
    this.refusing = why;
    this.refusalsOver.set(REFUSALS_OVER_MS, () => {
      this.refusing = undefined;
      this.problems.set("connections", undefined);
    });
  }
}

function refuse(client: Socket): void {
  client.on("error", () => {}).resetAndDestroy();
}

function descriptorLimit(): number {
  if (!existsSync("/proc/self/limits")) return Infinity;
  return Number(/^Max open files\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1] ?? Infinity);
}
