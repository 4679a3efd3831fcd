// Lists and deletes the kernel's conntrack entries, in every zone.
import { existsSync, readFileSync } from "node:fs";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { type Family, familyOf } from "../base/subnet.js";
import { KernelError, NetlinkError } from "./errors.js";
import { type ConntrackEntry, type ConntrackFilter, ConntrackReader, statisticsRequest } from "./netlink/ctnetlink.js";
import { MessageWriter } from "./netlink/message-writer.js";
import { type NetlinkSocket, withNetlink } from "./netlink/socket.js";

export interface FlowDestination {
  /** The frontend is the destination that the client dialled, from the entry's original tuple. */
  readonly frontend: Endpoint;
  /** The backend is the destination after DNAT, from the entry's reply tuple. */
  readonly backend: Endpoint;
}

/** A connection that the kernel tracks. */
export interface TrackedFlow extends FlowDestination {
  readonly client: Endpoint;
  /** The translated client is the client's address as the backend sees it, after any masquerading. */
  readonly translatedClient: Endpoint;
}

/** A Deletion says what one pass over conntrack did. */
export interface Deletion {
  listed: number;
  deleted: number;
  /** Only the first delete that the kernel refused is kept. The pass went on after it. */
  refusal?: KernelError;
}

/** A batch's deletes go in one send. A refusal's sequence number is its place in `destinations`. */
interface DeleteBatch {
  readonly messages: MessageWriter;
  readonly destinations: FlowDestination[];
}

const IPVS_CONNECTIONS = "/proc/net/ip_vs_conn";
const NEEDS = { module: "nf_conntrack_netlink" };
/** Each may be answered with an error, which takes about 1 kB of the socket's receive buffer. That is 208 kB by default. */
const DELETES_PER_SEND = 128;

/** Lists the TCP connections to `frontend` on which a client may still be waiting for an answer. */
export function listFlows(frontend: Endpoint): Promise<TrackedFlow[]> {
  return list(tcpTo(frontend), ({ tcpState }) => tcpState === "SYN_RECV" || tcpState === "ESTABLISHED");
}

/** Lists the connections that were made to `host`, on any port, and that DNAT sent elsewhere. */
export function listDnatFlows(host: string): Promise<TrackedFlow[]> {
  return list({ family: familyOf(host), destination: { host } }, (entry) => entry.hasDnat && entry.frontend.port > 0);
}

/**
 * Deletes the entries of TCP connections from `frontend` to `backend`, so that their next packet meets the NAT rules again.
 * `which` may list their clients.
 */
export async function forgetFlows(
  frontend: Endpoint,
  backend: Endpoint,
  which: "all" | "unanswered" | readonly Endpoint[],
): Promise<void> {
  const address = formatEndpoint(backend);
  const clients = new Set(typeof which === "string" ? [] : which.map(formatEndpoint));
  const isPicked = (entry: ConntrackEntry): boolean => {
    if (which === "unanswered") return entry.tcpState === "SYN_SENT";
    return which === "all" || clients.has(formatEndpoint(entry.client));
  };
  const { refusal } = await forget(
    tcpTo(frontend),
    (entry) => formatEndpoint(entry.backend) === address && isPicked(entry),
  );
  if (refusal) throw refusal;
}

/** Deletes the UDP entries that `isStale` picks. It rejects only if they cannot be listed. */
export function forgetUdpFlows(family: Family, isStale: (flow: FlowDestination) => boolean): Promise<Deletion> {
  return forget({ family, protocol: "udp" }, isStale);
}

/** Rejects, with the remedy, if this machine lacks what the other functions here need. */
export async function requireConntrack(): Promise<void> {
  const [error] = await withNetlink("netfilter", (socket) => socket.request(statisticsRequest()));
  if (error) throw readFailure(error, "read conntrack's statistics");
}

/** Has the kernel load nf_conntrack, which it does when asked for that module's statistics. */
export function loadConntrackModule(): Promise<void> {
  return requireConntrack();
}

/** IPVS tracks its connections in a table of its own. */
export function countEstablishedIpvsConnections(): number {
  if (!existsSync(IPVS_CONNECTIONS)) return 0;
  return readFileSync(IPVS_CONNECTIONS, "utf8").match(/ ESTABLISHED /g)?.length ?? 0;
}

function tcpTo(destination: Endpoint): ConntrackFilter {
  return { family: familyOf(destination.host), protocol: "tcp", destination };
}

async function list(filter: ConntrackFilter, isWanted: (entry: ConntrackEntry) => boolean): Promise<TrackedFlow[]> {
  // A dump can repeat an entry, when a neighbour in its hash bucket ends between two reads.
  const flows = new Map<string, TrackedFlow>();
  await eachEntry(filter, (entry) => {
    if (!isWanted(entry)) return;
    const { client, translatedClient, frontend, backend } = entry;
    flows.set([client, frontend, backend].map(formatEndpoint).join(" "), {
      client,
      translatedClient,
      frontend,
      backend,
    });
  });
  return [...flows.values()];
}

/**
 * Deletes on a second socket while the dump streams, so memory holds two reads' worth of a table of any size. No entry is
 * skipped: the kernel resumes a dump at the first entry that it has not sent, or else at the start of that entry's bucket.
 */
function forget(filter: ConntrackFilter, isUnwanted: (entry: ConntrackEntry) => boolean): Promise<Deletion> {
  return withNetlink("netfilter", async (socket) => {
    const result: Deletion = { listed: 0, deleted: 0 };
    const waiting: DeleteBatch[] = [];
    let sending: Promise<unknown> = Promise.resolve();
    const take = (entry: ConntrackEntry): void => {
      result.listed++;
      if (!isUnwanted(entry)) return;
      let batch = waiting.at(-1);
      if (!batch || batch.messages.count >= DELETES_PER_SEND)
        waiting.push((batch = { messages: new MessageWriter(), destinations: [] }));
      entry.writeDelete(batch.messages);
      batch.destinations.push({ frontend: entry.frontend, backend: entry.backend });
    };
    await eachEntry(filter, take, async () => {
      await sending;
      sending = Promise.all(waiting.splice(0).map((batch) => sendDeletes(socket, batch, result)));
    });
    await sending;
    return result;
  });
}

async function sendDeletes(socket: NetlinkSocket, batch: DeleteBatch, result: Deletion): Promise<void> {
  const errors = await socket.request(batch.messages).catch((error: NetlinkError) => [error]);
  // An error with no sequence number is about the whole send, so nothing is known of its deletes.
  if (errors.every(({ sequence }) => sequence !== undefined)) result.deleted += batch.messages.count - errors.length;
  // ENOENT means that the entry has ended by itself.
  const refused = errors.find(({ code }) => code !== "ENOENT");
  if (!refused) return;
  const flow = batch.destinations[refused.sequence ?? -1];
  const object = flow
    ? `the conntrack entry of a flow to ${formatEndpoint(flow.frontend)} with the backend ${formatEndpoint(flow.backend)}`
    : "conntrack entries";
  result.refusal ??= refused.about(`delete ${object}`);
}

async function eachEntry(
  filter: ConntrackFilter,
  take: (entry: ConntrackEntry) => void,
  afterRead?: () => Promise<void>,
): Promise<void> {
  const reader = new ConntrackReader(filter);
  try {
    await withNetlink("netfilter", (socket) =>
      socket.dump(
        reader.dumpRequest(),
        (message) => {
          const entry = reader.read(message);
          if (entry) take(entry);
        },
        afterRead,
      ),
    );
  } catch (error) {
    throw error instanceof NetlinkError ? readFailure(error, `list IPv${filter.family} conntrack entries`) : error;
  }
}

/** nfnetlink answers EINVAL for a subsystem that it cannot load. */
function readFailure(error: NetlinkError, action: string): KernelError {
  const failure = error.about(action, NEEDS);
  return error.code === "EINVAL" ? new KernelError(failure.message, "unsupported") : failure;
}
