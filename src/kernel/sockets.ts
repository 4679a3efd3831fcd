// Lists and destroys other programs' TCP sockets, on the host and in pods.
import { readFile, stat } from "node:fs/promises";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { KernelError } from "./errors.js";
import { OWN_NETWORK_NAMESPACE, pidsInOtherNamespaces } from "./processes.js";
import { run } from "./run.js";

/** ss compiles its filter into a program of limited size. */
const CLIENTS_PER_CALL = 200;
/** Entering a namespace takes a process of a few milliseconds, and a node may have a hundred pods. */
const NAMESPACES_AT_ONCE = 8;

interface ListeningSocket {
  readonly port: number;
  /** These programs have the socket open. Only root sees other users' programs. */
  readonly programs: readonly string[];
}

/** Lists the listening TCP sockets of this network namespace. */
export async function listListeningSockets(): Promise<ListeningSocket[]> {
  const lines = (await run("ss", ["-Hltnp"])).split("\n").filter(Boolean);
  return lines.map((line) => ({
    port: Number(line.split(/\s+/)[3]?.split(":").at(-1)),
    programs: Array.from(line.matchAll(/\("([^"]+)",pid=/g), ([, program = ""]) => program),
  }));
}

/** Rejects, with the remedy, if pods' network namespaces cannot be entered. */
export async function checkPodAccess(): Promise<void> {
  await run("ss", ["--version"]);
  await run("nsenter", [`--net=${OWN_NETWORK_NAMESPACE}`, "true"]);
  await stat("/proc/1/ns/net").catch(() => {
    throw new KernelError(
      "other users' processes cannot be inspected: run as root, or grant CAP_SYS_PTRACE too",
      "not-permitted",
    );
  });
}

/**
 * Destroys the sockets from `clients` to `server`, and resolves to how many it found. This wakes an idle client, which
 * deleting its conntrack entry does not.
 */
export async function destroySockets(server: Endpoint, clients: readonly Endpoint[], inPods: boolean): Promise<number> {
  let destroyed = await destroyIn(undefined, server, clients);
  const pods = inPods && destroyed < clients.length ? await pidsInOtherNamespaces() : [];
  const work = async (): Promise<void> => {
    for (let pid = pods.pop(); pid && destroyed < clients.length; pid = pods.pop()) {
      // A pod may end at any moment, and one that cannot be entered must not keep the rest waiting.
      const count = await destroyInPod(pid, server, clients).catch(() => 0);
      destroyed += count;
    }
  };
  await Promise.all(Array.from({ length: NAMESPACES_AT_ONCE }, work));
  return destroyed;
}

async function destroyInPod(pid: string, server: Endpoint, clients: readonly Endpoint[]): Promise<number> {
  // Reading a socket table is far cheaper than starting ss. Ports alone narrow it down, and ss matches exactly.
  const tables = await Promise.all(
    ["tcp", "tcp6"].map((name) => readFile(`/proc/${pid}/net/${name}`, "latin1").catch(() => "")),
  );
  const pairs = [...tables.join("").matchAll(/^ *\d+: \w+:(\w{4}) \w+:(\w{4}) /gm)];
  const ports = new Set(
    pairs.flatMap(([, local = "", remote = ""]) => (parseInt(remote, 16) === server.port ? [parseInt(local, 16)] : [])),
  );
  return destroyIn(
    pid,
    server,
    clients.filter(({ port }) => ports.has(port)),
  );
}

async function destroyIn(pid: string | undefined, server: Endpoint, clients: readonly Endpoint[]): Promise<number> {
  let destroyed = 0;
  for (let start = 0; start < clients.length; start += CLIENTS_PER_CALL) {
    const sources = clients.slice(start, start + CLIENTS_PER_CALL).map((client) => `src ${formatEndpoint(client)}`);
    const args = [
      "--kill",
      "--tcp",
      "--numeric",
      "--no-header",
      `dst ${formatEndpoint(server)} and ( ${sources.join(" or ")} )`,
    ];
    const killed = await (pid ? run("nsenter", [`--net=/proc/${pid}/ns/net`, "ss", ...args]) : run("ss", args));
    destroyed += killed.split("\n").filter(Boolean).length;
  }
  return destroyed;
}
