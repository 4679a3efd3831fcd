// Ends the connections whose other side is gone, which a client cannot do, since our kernel answers its keepalives.
//
// TCP's own settings do not serve. Node.js 20 sends its ten keepalive probes one second apart, so an outage of 10 s would end a
// connection. No probe is sent while data is unacknowledged, and TCP_USER_TIMEOUT would also end one whose server is slow to read.
import { connect, Socket } from "node:net";
import type { Replica } from "../../apiservers/health/replica.js";
import { codeOf, isLocalShortage } from "../../base/errors.js";
import { familyOf } from "../../base/subnet.js";
import { MINUTE, SECOND, systemClock, Timer } from "../../base/time/clock.js";
import { hasTcpTable, TcpTable } from "../../kernel/tcp/table.js";
import { endsOf, isWithinThisMachine } from "./ends.js";
import { type Silence, SWEEP_MS } from "./silence.js";

/** A replica gets its first probe once it has been silent for this long. */
const REPLICA_IDLE_MS = 5 * SECOND;
/** A client on another machine that has vanished only holds a connection, so there is no hurry. */
const CLIENT_IDLE_MS = 5 * MINUTE;
/** Keepalive is on for this long in each sweep, which is time for exactly one probe. */
const PULSE_MS = 200;
/** Where the probes cannot be spaced, they start as late as still ends a connection within 45 s. */
const UNSPACED_IDLE_MS = 30 * SECOND;
/** Two seconds allow for one lost SYN, and end before the next sweep. */
const SYN_TIMEOUT_MS = 2 * SECOND;
/** Newer releases of Node.js take the gap between probes as a third argument. */
const CAN_SET_INTERVAL = Socket.prototype.setKeepAlive.length > 2;

export interface KeptAlive {
  readonly client: Socket;
  readonly upstream: Socket | undefined;
  readonly replica: Replica | undefined;
  /** The connection sets this when the replica sends something, and each sweep clears it. */
  wasHeard: boolean;
  /** The client has sent something that is not known to have arrived. An answer is no proof, since it may have been sent before. */
  mayBeUnacknowledged: boolean;
  readonly silence: Silence;
  timeOut(): void;
}

type SpacedKeepalive = (enable: boolean, idleMs: number, intervalMs: number) => Socket;

export class Keepalive {
  private readonly nextSweep = new Timer(systemClock);
  private readonly hasTable = hasTcpTable();
  private isSweeping = false;
  private readonly pulsed: Socket[] = [];

  /** `onFailure` is told why unacknowledged data cannot be looked for, or undefined once it can. */
  constructor(
    private readonly connections: ReadonlySet<KeptAlive>,
    private readonly onFailure: (error: unknown) => void,
  ) {}

  /** The sweeps stop by themselves when no connection is left. */
  start(): void {
    if (this.isSweeping) return;
    this.isSweeping = true;
    this.nextSweep.set(SWEEP_MS, () => this.sweep());
  }

  private sweep(): void {
    this.isSweeping = false;
    if (this.connections.size > 0) this.start();
    const quiet: KeptAlive[] = [];
    for (const connection of this.connections) {
      const { client, upstream, replica, wasHeard } = connection;
      connection.wasHeard = false;
      if (isRemote(client)) this.probe(client, CLIENT_IDLE_MS);
      if (wasHeard || !upstream) {
        connection.silence.end();
        continue;
      }
      quiet.push(connection);
      if (CAN_SET_INTERVAL || this.hasTable) this.probe(upstream, REPLICA_IDLE_MS);
      // While the replica is in doubt, the handshakes below decide, and with more patience.
      else upstream.setKeepAlive(replica?.state === "healthy", UNSPACED_IDLE_MS);
    }
    if (this.pulsed.length > 0) systemClock.after(PULSE_MS, () => this.endPulse());
    const judging = this.hasTable ? judgeByTable(quiet) : judgeByHandshakes(quiet);
    judging.then(() => this.onFailure(undefined), this.onFailure);
  }

  /** Linux sends a probe at once if the socket has been idle for that long, and keeps its count while keepalive is off. */
  private probe(socket: Socket, idleMs: number): void {
    (socket.setKeepAlive as SpacedKeepalive)(true, idleMs, SWEEP_MS);
    if (!CAN_SET_INTERVAL && this.hasTable) this.pulsed.push(socket);
  }

  private endPulse(): void {
    for (const socket of this.pulsed.splice(0)) socket.setKeepAlive(false);
  }
}

function isRemote(client: Socket): boolean {
  // Nearly every client is on loopback, and this spares parsing its addresses in each sweep.
  if (client.remoteAddress === client.localAddress) return false;
  const ends = endsOf(client);
  return ends !== undefined && !isWithinThisMachine(ends);
}

/** The table is read at most once in a sweep, and not for a connection whose bytes have all been seen to arrive. */
async function judgeByTable(quiet: readonly KeptAlive[]): Promise<void> {
  const tables = new Map<number, Promise<TcpTable>>();
  const judge = async (connection: KeptAlive): Promise<void> => {
    const { client, upstream, silence } = connection;
    const ends = upstream && endsOf(upstream);
    if (!ends) return;
    const { bytesRead, readableEnded } = client;
    const family = familyOf(ends.remote.host);
    const table = tables.get(family) ?? TcpTable.read(family);
    tables.set(family, table);
    const row = (await table).find(ends.local, ends.remote);
    if (!row || connection.wasHeard || connection.upstream !== upstream) return;
    if (row.unacknowledgedBytes > 0) {
      if (silence.note(row)) connection.timeOut();
      return;
    }
    silence.end();
    // The client may have sent more while the table was being read.
    if (client.bytesRead === bytesRead && client.readableEnded === readableEnded)
      connection.mayBeUnacknowledged = false;
  };
  await Promise.all(quiet.filter(({ mayBeUnacknowledged }) => mayBeUnacknowledged).map(judge));
}

/** Off Linux a socket's counts cannot be read. A host that answers no SYN stands in for them, and is asked only while its replica is in doubt. */
async function judgeByHandshakes(quiet: readonly KeptAlive[]): Promise<void> {
  const answers = new Map<Replica, Promise<boolean>>();
  const judge = async (connection: KeptAlive): Promise<void> => {
    const { replica, silence } = connection;
    if (!replica || replica.state === "healthy") return silence.end();
    const answer = answers.get(replica) ?? answersSyn(replica);
    answers.set(replica, answer);
    if ((await answer) || connection.wasHeard || connection.replica !== replica) return silence.end();
    if (silence.noteOneMore()) connection.timeOut();
  };
  await Promise.all(quiet.map(judge));
}

function answersSyn({ endpoint }: Replica): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ ...endpoint, signal: AbortSignal.timeout(SYN_TIMEOUT_MS) }).unref();
    socket.on("connect", () => {
      resolve(true);
      // An apiserver logs a connection that is closed before its handshake, but not one that is reset.
      socket.resetAndDestroy();
    });
    socket.on("error", (error) => resolve(codeOf(error) === "ECONNREFUSED" || isLocalShortage(error)));
  });
}
