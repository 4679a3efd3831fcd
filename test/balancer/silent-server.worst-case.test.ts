// A connection whose server side is gone must end, and one that an outage only interrupts must not. Each balancer here has one
// server, so nothing is ejected. The cases run at once, since each mostly waits.
import { once } from "node:events";
import { connect } from "node:net";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Network } from "../../lab/network/network.js";
import { KUBEMOOR, LabBalancer } from "../../lab/nodes/kubemoor.js";
import { sleep, waitFor } from "../../lab/wait.js";

const ENDS_WITHIN_MS = 45_000;
const OUTAGE_MS = 15_000;
/** It greets a client with the port that it sees, and then echoes, unless the client says "wait" or "push". It ignores TLS. */
const SERVER = `require("net").createServer((socket) => socket.on("error", () => {}).once("data", (first) => {
  if (first[0] === 22) return;
  socket.write(String(socket.remotePort));
  if (String(first) === "push") return setTimeout(() => socket.write("event"), 4000);
  if (String(first) !== "wait") return socket.pipe(socket);
  socket.pause();
  setTimeout(() => socket.on("end", () => socket.end(String(socket.bytesRead))).resume(), ${ENDS_WITHIN_MS});
})).listen(6443, () => console.log("ready"))`;
const WITHOUT_PROC = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc; mkdir /proc/self; exec "$@"', "sh"];

let network: Network;
let hosts = 0;
beforeAll(async () => void (network = await Network.create()));
afterAll(() => network.close());

async function startServer({ name = "", family = 4, node = process.execPath, wrapper = [] as string[] }) {
  const number = 20 + hosts++;
  const host = await network.addHost(`server-${number}`, number);
  const server = host.spawn([process.execPath, "--eval", SERVER]);
  await server.until("it to listen", () => server.stdout);
  const flags = ["--server", family === 4 ? host.ipv4 : `[${host.ipv6}]`];
  const executable = [node, KUBEMOOR[1]!];
  const balancer = await LabBalancer.start(network.hub, flags, { wrapper, executable, startTimeoutMs: 60_000 });
  return {
    name,
    host,
    balancer,
    async dial(greeting = "hello") {
      const socket = connect(balancer.port, "127.0.0.1").on("error", () => {});
      socket.write(greeting);
      const port = Number((await once(socket, "data"))[0]);
      /** Only this connection's packets are lost, as when a NAT has forgotten it. */
      const lose = async (verdict = "drop") => {
        const table = `table inet lost_${port}`;
        await host.nft(`${table} { chain in { type filter hook input priority 0; tcp sport ${port} ${verdict}; }; }`);
        return () => host.nft(`delete ${table}`);
      };
      return { name, socket, lose };
    },
  };
}

type Server = Awaited<ReturnType<typeof startServer>>;
type Client = Awaited<ReturnType<Server["dial"]>>;

async function expectEnd({ name, socket }: Client, sendAfterMs: number) {
  if (sendAfterMs < Infinity) setTimeout(() => socket.write("more"), sendAfterMs);
  await waitFor(`the end ${name}, with data after ${sendAfterMs} ms`, () => socket.closed, ENDS_WITHIN_MS);
  expect(socket.errored).toMatchObject({ code: "ECONNRESET" });
}

async function expectEcho({ name, socket }: Client) {
  let received = "";
  socket.on("data", (data) => (received += data)).write("still there");
  await waitFor("an echo, or the end", () => socket.closed || received.endsWith("still there"));
  expect(socket.closed, name).toBe(false);
}

/** The client sends something this long after the fault begins. */
const SENDS_AFTER_MS = [Infinity, 0, 2000, 7000, 14_000, 25_000];
const ON_LINUX = [
  { name: "on this Node.js" },
  { name: "over IPv6", family: 6 },
  { name: "on the newer Node.js", node: process.env.NEWER_NODE },
];
const ANYWHERE = [{ name: "on Linux" }, { name: "with no /proc, as off Linux", wrapper: WITHOUT_PROC }];
const all = <T>(items: readonly T[], run: (item: T) => Promise<unknown>) => Promise.all(items.map(run));
const startServers = (options: Parameters<typeof startServer>[0][]) => Promise.all(options.map(startServer));

test("a connection ends when its packets are dropped or refused, or its host is silent", async () => {
  const [forgetful, silent] = [await startServers(ON_LINUX), await startServers(ANYWHERE)];
  const forget = async ({ dial, balancer }: Server) => {
    const dropped = [
      ...SENDS_AFTER_MS.map((afterMs) => ({ afterMs, verdict: "drop", greeting: "hello" })),
      // The server's last words come after the client's, and acknowledge none of them.
      { afterMs: 0, verdict: "drop", greeting: "push" },
    ];
    const refused = { afterMs: Infinity, verdict: "reject with tcp reset", greeting: "hello" };
    await all([...dropped, refused], async ({ afterMs, verdict, greeting }) => {
      const client = await dial(greeting);
      await client.lose(verdict);
      await expectEnd(client, afterMs);
    });
    expect(await balancer.metric("kubemoor_connections_timed_out_total")).toBe(dropped.length);
  };
  const unplug = async ({ host, dial }: Server) => {
    const cases = await Promise.all(SENDS_AFTER_MS.map(async (afterMs) => ({ afterMs, client: await dial() })));
    await network.unplug(host);
    await all(cases, ({ client, afterMs }) => expectEnd(client, afterMs));
  };
  await Promise.all([all(forgetful, forget), all(silent, unplug)]);
});

test("none ends in an outage of 15 s, whenever that starts, or while its server reads nothing for 45 s", async () => {
  const [lossy, silent] = [await startServers(ON_LINUX), await startServers(ANYWHERE)];
  const interrupt = ({ dial }: Server) => {
    const cases = [0, 4000, 9000].flatMap((startMs) => SENDS_AFTER_MS.map((sendMs) => ({ startMs, sendMs })));
    return all(cases, async ({ startMs, sendMs }) => {
      const client = await dial();
      await sleep(startMs);
      const repair = await client.lose();
      if (sendMs < Infinity) setTimeout(() => client.socket.write("more"), sendMs);
      await sleep(OUTAGE_MS);
      await repair();
      await sleep(ENDS_WITHIN_MS - OUTAGE_MS - startMs);
      await expectEcho(client);
    });
  };
  const stall = async ({ dial }: Server) => {
    const { socket } = await dial("wait");
    socket.end(Buffer.alloc(64 << 20));
    expect(Number((await once(socket, "data"))[0])).toBe("wait".length + (64 << 20));
  };
  const unplug = async ({ host, dial }: Server) => {
    const [idle, sending] = [await dial(), await dial()];
    await network.unplug(host);
    sending.socket.write("more");
    await sleep(OUTAGE_MS);
    await network.plug(host);
    await sleep(ENDS_WITHIN_MS - OUTAGE_MS);
    await all([idle, sending], expectEcho);
  };
  await Promise.all([all(lossy, interrupt), all(lossy, stall), all(silent, unplug)]);
});
