// Lists and destroys other programs' TCP sockets, on the host and in pods.
import { stat } from "node:fs/promises";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { codeOf } from "../base/errors.js";
import { FAMILIES, type Family, familyOf } from "../base/subnet.js";
import { KernelError, NetlinkError, refusedTo } from "./errors.js";
import { destroyRequest, NO_SOCKET, readSocket, socketsRequest, type TcpSocket } from "./netlink/sock-diag.js";
import { NetlinkSocket, withNetlink } from "./netlink/socket.js";
import { inNetworkNamespace } from "./netlink/syscalls.js";
import { OWN_NETWORK_NAMESPACE, pidsInOtherNamespaces, programsHolding } from "./processes.js";

/** Each may be answered with an error, which takes about 1 kB of the socket's receive buffer. That is 208 kB by default. */
const DESTROYS_PER_SEND = 128;
/** Each dump walks the whole machine's socket table on one of Node's four pool threads, and a rule change needs one too. */
const NAMESPACES_AT_ONCE = 2;
/** The kernel gives these for a socket that has closed since it was listed. */
const GONE_CODES = ["ENOENT", "ESTALE"];
/** This is EOPNOTSUPP, by Node's name for it. */
const CANNOT_DESTROY_CODE = "ENOTSUP";

interface ListeningSocket {
  readonly port: number;
  /** These programs have the socket open. Only root sees other users' programs. */
  readonly programs: readonly string[];
}

/** Lists the listening TCP sockets of this network namespace. */
export async function listListeningSockets(): Promise<ListeningSocket[]> {
  const sockets = await withNetlink("sock_diag", (netlink) => listSockets(netlink, FAMILIES, "listening"));
  const programs = programsHolding(sockets.map(({ inode }) => inode));
  return sockets.map(({ local, inode }) => ({ port: local.port, programs: programs.get(inode) ?? [] }));
}

/** Rejects, with the remedy, if sockets in pods' network namespaces cannot be destroyed. */
export async function checkPodAccess(): Promise<void> {
  await withNetlinkIn(OWN_NETWORK_NAMESPACE, async (netlink) => {
    // Without tcp_diag, a destroy fails just as it does for a socket that has gone. A dump tells the two apart.
    await listSockets(netlink, [4], "listening");
    const [error] = await netlink.request(destroyRequest([NO_SOCKET]));
    if (error?.code === CANNOT_DESTROY_CODE)
      throw new KernelError(
        `the kernel refused to destroy TCP sockets: ${error.message}; it may be built without CONFIG_INET_DIAG_DESTROY`,
        "rejected",
      );
    if (error && !GONE_CODES.includes(error.code)) throw error.about("destroy TCP sockets");
  });
  await stat("/proc/1/ns/net").catch(() => {
    throw new KernelError(
      "other users' processes cannot be inspected: run as root, or grant CAP_SYS_PTRACE too",
      "not-permitted",
    );
  });
}

/**
 * Destroys the sockets from `clients` to `server`, and resolves to how many it destroyed. This wakes an idle client, which
 * deleting its conntrack entry does not.
 */
export async function destroySockets(server: Endpoint, clients: readonly Endpoint[], inPods: boolean): Promise<number> {
  if (clients.length === 0) return 0;
  const sources = new Set(clients.map(formatEndpoint));
  const destroy = (netlink: NetlinkSocket): Promise<number> => destroyIn(netlink, server, sources);
  let destroyed = await withNetlink("sock_diag", destroy);
  const pods = inPods && destroyed < clients.length ? await pidsInOtherNamespaces() : [];
  const work = async (): Promise<void> => {
    for (let pid = pods.pop(); pid && destroyed < clients.length; pid = pods.pop()) {
      // A pod may end at any moment, and one that cannot be entered must not keep the rest waiting. The count shows it.
      const count = await withNetlinkIn(`/proc/${pid}/ns/net`, destroy).catch(() => 0);
      destroyed += count;
    }
  };
  await Promise.all(Array.from({ length: NAMESPACES_AT_ONCE }, work));
  return destroyed;
}

/** Sockets are listed first, for their cookies: by addresses alone, the kernel would settle for a listener on the client's port. */
async function destroyIn(netlink: NetlinkSocket, server: Endpoint, sources: ReadonlySet<string>): Promise<number> {
  // An IPv6 socket can connect to an IPv4 address, as Java's do.
  const families: readonly Family[] = familyOf(server.host) === 4 ? FAMILIES : [6];
  const sockets = (await listSockets(netlink, families, "connected", server.port)).filter(
    ({ local, remote }) => formatEndpoint(remote) === formatEndpoint(server) && sources.has(formatEndpoint(local)),
  );
  const action = `destroy the TCP sockets that are connected to ${formatEndpoint(server)}`;
  let destroyed = 0;
  for (let start = 0; start < sockets.length; start += DESTROYS_PER_SEND) {
    const messages = destroyRequest(sockets.slice(start, start + DESTROYS_PER_SEND));
    const errors = await netlink.request(messages).catch(refusedTo(action));
    // checkPodAccess reports a kernel that cannot destroy sockets at all.
    const refused = errors.find(({ code }) => !GONE_CODES.includes(code) && code !== CANNOT_DESTROY_CODE);
    if (refused) throw refused.about(action);
    destroyed += messages.count - errors.length;
  }
  return destroyed;
}

async function listSockets(
  netlink: NetlinkSocket,
  families: readonly Family[],
  state: "listening" | "connected",
  remotePort: number = 0,
): Promise<TcpSocket[]> {
  const sockets: TcpSocket[] = [];
  for (const family of families) {
    await netlink
      .dump(socketsRequest(family, state, remotePort), (message) => sockets.push(readSocket(message)))
      .catch(refusedTo(`list ${state} TCP sockets`, { module: "tcp_diag" }));
  }
  return sockets;
}

async function withNetlinkIn<T>(namespace: string, work: (netlink: NetlinkSocket) => Promise<T>): Promise<T> {
  const netlink = openNetlinkIn(namespace);
  try {
    return await work(netlink);
  } finally {
    netlink.close();
  }
}

function openNetlinkIn(namespace: string): NetlinkSocket {
  try {
    return inNetworkNamespace(namespace, () => new NetlinkSocket("sock_diag"));
  } catch (error) {
    if (error instanceof KernelError) throw error;
    throw new NetlinkError(codeOf(error) ?? "EIO").about("enter a network namespace", { capability: "CAP_SYS_ADMIN" });
  }
}
