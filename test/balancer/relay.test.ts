// Tests the data path through the real executable and kernel. Plain TCP servers show the exact bytes and closes.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdtempSync, readdirSync, symlinkSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { buffer, text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { request } from "../../lab/network/http.js";
import { LabCgroup } from "../../lab/nodes/cgroup.js";
import { KUBEMOOR, type LabBalancer } from "../../lab/nodes/kubemoor.js";
import { Network } from "../../lab/network/network.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { canRunContainers, kubemoor, startBalancer } from "../support/lab.js";

let network: Network;
beforeAll(async () => void (network = await Network.create()));
afterAll(() => network.close());

const TLS_HANDSHAKE = 22;
const sha = (bytes: Buffer) => createHash("sha256").update(bytes).digest("hex");

/** `serve` gets the test's own connections. The balancer's probes, which speak TLS, and its pings, which are empty, are left hanging. */
async function backend(serve: (socket: Socket) => void, port = 0) {
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    socket
      .on("error", () => {})
      .once("readable", () => {
        const first = socket.read();
        if (first) socket.unshift(first);
        if (first && first[0] !== TLS_HANDSHAKE) setImmediate(() => serve(socket));
      });
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `127.0.0.1:${(server.address() as { port: number }).port}`;
}

const echo = (socket: Socket) => void socket.pipe(socket);

function dial({ port }: { port: number }, host = "127.0.0.1") {
  const socket = connect({ host, port, allowHalfOpen: true }).on("error", () => {});
  onTestFinished(() => void socket.destroy());
  return socket;
}

async function ping(socket: Socket) {
  socket.write("ping");
  return String((await once(socket, "data"))[0]);
}

const through = async (serve: (socket: Socket) => void, ...flags: string[]) =>
  startBalancer(network.hub, ["--server", await backend(serve), ...flags]);
const open = (balancer: LabBalancer, count: number) =>
  balancer.until(`${count} connections`, ({ connections }) => connections.open === count);

test("bytes arrive intact on many connections at once, however slowly each is read", async () => {
  const balancer = await through(echo);
  await Promise.all(
    Array.from({ length: 40 }, async (_, index) => {
      const sent = Buffer.concat([Buffer.from("x"), randomBytes(index * 300_001)]);
      const socket = dial(balancer).end(sent);
      const received = [];
      for await (const chunk of socket) if (received.push(chunk) % (index + 5) === 0) await sleep(5);
      expect(sha(Buffer.concat(received))).toBe(sha(sent));
    }),
  );
  await open(balancer, 0);
});

test.each(["client", "server"])("a %s that does not read holds the other side back", async (idle) => {
  const TOTAL = 256 << 20;
  let written = 0;
  const flood = async (socket: Socket) => {
    for (const chunk = Buffer.alloc(1 << 20, "x"); written < TOTAL; written += chunk.length) {
      await new Promise((resolve) => socket.write(chunk, resolve));
    }
    socket.end();
  };
  let served: Socket;
  const client = dial(await through((socket) => (idle === "client" ? flood(socket) : (served = socket))));
  if (idle === "client") client.write("go");
  else void flood(client);

  await sleep(1500);
  // The writer can get only as far ahead as the kernel's buffers allow.
  expect(written).toBeLessThan(TOTAL / 2);
  let received = 0;
  for await (const chunk of idle === "client" ? client : served!) received += chunk.length;
  expect(received).toBe(TOTAL);
});

test("either side can go on sending after the other has finished", async () => {
  const answersLate = await through((socket) =>
    socket.resume().on("end", () => setTimeout(() => socket.end("answer"), 300)),
  );
  expect(await text(dial(answersLate).end("question"))).toBe("answer");

  let heard: Promise<string>;
  const client = dial(await through((socket) => (heard = text(socket.end("bye")))));
  client.write("hello, ");
  await once(client.resume(), "end");
  await sleep(300);
  client.end("and more");
  expect(await heard!).toBe("hello, and more");
});

test("a reset on either side reaches the other as a reset, and leaves no descriptor behind", async () => {
  const served: Socket[] = [];
  const balancer = await through((socket) => (served.push(socket), echo(socket)));
  const descriptors = () => readdirSync(`/proc/${balancer.process.pid}/fd`).length;
  const before = descriptors();
  for (let round = 0; round < 60; round++) {
    const client = dial(balancer);
    await ping(client);
    const [one, other] = round % 2 ? [client, served[round]!] : [served[round]!, client];
    one.resetAndDestroy();
    expect((await once(other, "error"))[0].code).toBe("ECONNRESET");
  }
  await open(balancer, 0);
  expect(descriptors()).toBeLessThan(before + 10);
});

test("a client never sees servers that refuse, are silent, or drop it before answering", async () => {
  const silent = await network.addHost("silent", 31);
  await network.unplug(silent);
  const bad = [
    "127.0.0.1:1",
    `${silent.ipv4}:6443`,
    await backend((socket) => socket.resetAndDestroy()),
    await backend((socket) => socket.end()),
  ];
  // The good server ranks last, because it was refusing when the balancer first probed it.
  const balancer = await startBalancer(network.hub, ["--server", ...bad, "127.0.0.1:6001"]);
  await balancer.untilState("127.0.0.1:6001", "stopped");
  await backend(echo, 6001);
  for (let round = 0; round < 3; round++) expect(await ping(dial(balancer))).toBe("ping");
});

test("with no server reachable it starts, resets clients, says so, and serves once one appears", async () => {
  const balancer = await startBalancer(network.hub, ["--server", "127.0.0.1:6002"]);
  await expect(buffer(dial(balancer))).rejects.toThrow("ECONNRESET");
  const page = async (path: string) => (await request({ host: "127.0.0.1", port: balancer.port + 1, path })).status;
  expect([await page("/healthz"), await page("/readyz")]).toEqual([200, 503]);
  expect(await kubemoor(network.hub, ["status", "--admin-listen", balancer.admin])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("no replica can be reached"),
  });
  await backend(echo, 6002);
  expect(await ping(dial(balancer))).toBe("ping");
});

test.each([
  ["its limit", ["--max-connections", "9"], [], "--max-connections"],
  ["what its descriptors allow", [], ["prlimit", "--nofile=114"], "LimitNOFILE"],
])("past %s it refuses new connections and keeps the old", async (_, flags, wrapper, limit) => {
  const balancer = await startBalancer(network.hub, ["--server", await backend(echo), ...flags], { wrapper });
  // A limit this small keeps nothing for the kubelet.
  const old = Array.from({ length: 9 }, () => dial(balancer));
  await Promise.all(old.map(ping));
  await expect(ping(dial(balancer))).rejects.toThrow("ECONNRESET");
  expect(await Promise.all(old.map(ping))).toEqual(Array(9).fill("ping"));
  expect(await balancer.metric("kubemoor_connections_refused_total", "limit")).toBe(1);
  const refusing = (await balancer.status()).problems.find(({ topic }) => topic === "connections");
  expect(refusing).toMatchObject({ affectsTraffic: true, message: expect.stringContaining(limit) });
  old[0]!.end();
  await open(balancer, 8);
  expect(await ping(dial(balancer))).toBe("ping");
});

/** A copy of the bundles outside the project cannot find koffi. */
function withoutKoffi() {
  cpSync("dist", `${network.dir}/bare/dist`, { recursive: true });
  cpSync("package.json", `${network.dir}/bare/package.json`);
  return [process.execPath, `${network.dir}/bare/dist/cli/main.js`];
}

test.runIf(canRunContainers).each([
  ["root's program", 0, () => KUBEMOOR],
  ["another user's program, with no koffi", 65534, withoutKoffi],
])("a flood from %s leaves the kubelet its share", async (_, uid, executable) => {
  const flags = ["--server", await backend(echo), "--max-connections", "30"];
  const wrapper = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
  const balancer = await startBalancer(network.hub, flags, { wrapper, executable: executable() });
  const [floods, kubelets] = [new LabCgroup(), new LabCgroup()];
  onTestFinished(async () => void (await Promise.all([floods.close(), kubelets.close()])));
  const flood = `process.setuid(${uid}); setInterval(() => require("net").connect(${balancer.port}, "127.0.0.1").on("error", () => {}), 2)`;
  floods.spawn(network.hub, [process.execPath, "--eval", flood]);
  await waitFor("refusals", async () => (await balancer.metric("kubemoor_connections_refused_total")) > 50);
  expect(await balancer.printStatus()).toMatch(/27 of 30 connections open.*the last 3 are kept for the kubelet/s);

  // A process is named after the file that it ran. `npm run test:hosts` has the real kubelet.
  const kubelet = `${mkdtempSync(`${network.dir}/bin-`)}/kubelet`;
  symlinkSync("/bin/bash", kubelet);
  const script = `for n in 1 2 3; do exec {fd}<>/dev/tcp/127.0.0.1/${balancer.port}; echo $n >&$fd; read <&$fd; echo $REPLY; done`;
  expect(await kubelets.spawn(network.hub, [kubelet, "-ec", script]).output()).toBe("1\n2\n3\n");
});

test("sockets that a client leaks after the server has closed give way at the limit, oldest first, and end by themselves", async () => {
  const closeOnRequest = (socket: Socket) =>
    socket.on("data", (data) => (String(data) === "close" ? socket.end("bye") : socket.write(data)));
  const balancer = await through(closeOnRequest, "--max-connections", "3");
  const [live, older, newer] = [dial(balancer), dial(balancer), dial(balancer)];
  await ping(live);
  for (const leaked of [older, newer]) {
    leaked.write("close");
    await once(leaked.resume(), "end");
  }
  expect(await ping(dial(balancer))).toBe("ping");
  // Only a socket that the balancer has closed answers a write with a reset.
  const isReset = (socket: Socket) => (socket.write("?"), socket.destroyed);
  await waitFor("the older socket to be reset", () => isReset(older));
  expect((await balancer.status()).connections.open).toBe(3);

  await open(balancer, 2);
  expect(await ping(live)).toBe("ping");
  expect(await balancer.metric("kubemoor_connections_refused_total")).toBe(0);
});

test.each([
  ["a full disk", 'exec "$@" 2>/dev/full'],
  ["a full pipe", 'mkfifo "$0"; exec 3<>"$0"; timeout 0.2 cat /dev/zero >&3; exec "$@" 2>&3'],
])("with its log on %s, it serves, and SIGTERM still ends it", async (name, script) => {
  const flags = ["--server", await backend(echo), "--listen=127.0.0.1:7490", "--admin-listen=127.0.0.1:7491"];
  const command = [...KUBEMOOR, "balancer", ...flags, "--state-dir", `${network.dir}/${name}`];
  const balancer = network.hub.spawn(["sh", "-c", script, `${network.dir}/log-pipe`, ...command]);
  onTestFinished(async () => void (await balancer.stop()));
  await balancer.until("it to serve", () => ping(dial({ port: 7490 })));
  balancer.signal("SIGTERM");
  expect(await Promise.race([balancer.exited, sleep(10_000)])).toBe(0);
});

test("when descriptors run out under it, it keeps the old connections, and recovers", async () => {
  const balancer = await through(echo);
  const old = dial(balancer);
  await ping(old);
  const limit = (count: number) => network.hub.run(["prlimit", `--pid=${balancer.process.pid}`, `--nofile=${count}:`]);
  await limit(readdirSync(`/proc/${balancer.process.pid}/fd`).length + 5);
  const outcomes = await Promise.all(
    Array.from({ length: 20 }, () => {
      const socket = dial(balancer);
      return Promise.race([ping(socket), once(socket, "end").then(() => "refused")]).catch(() => "refused");
    }),
  );
  expect(outcomes).toContain("refused");
  expect(await ping(old)).toBe("ping");
  await limit(1024);
  expect(await ping(dial(balancer))).toBe("ping");
});

test.each([
  ["on", "0", ["127.0.0.1:7445", "127.0.0.1:7446", "[::1]:7445"]],
  ["off", "1", ["127.0.0.1:7445", "127.0.0.1:7446"]],
])(
  "by default it listens on loopback only, with IPv6 %s, and needs no privileges",
  async (name, disabled, expected) => {
    const host = await network.addHost(`ipv6-${name}`, 40 + Number(disabled));
    await host.sysctl("net/ipv6/conf/all/disable_ipv6", disabled);
    const powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
    const balancer = host.spawn([
      ...powerless,
      ...KUBEMOOR,
      "balancer",
      "--server",
      "127.0.0.1:1",
      "--state-dir",
      network.dir,
    ]);
    onTestFinished(async () => void (await balancer.stop()));
    await balancer.until("it to listen", () => balancer.stderr.includes("listening on"));
    const ports = (await host.run(["ss", "-Hltn"]))
      .trim()
      .split("\n")
      .map((line) => line.split(/\s+/)[3]);
    expect(ports.toSorted()).toEqual(expected);
    expect(balancer.stderr).not.toContain("cannot listen");
  },
);

test("a taken metrics port does not stop traffic, and is opened once free, with the metrics alone", async () => {
  const squatter = createServer();
  await once(squatter.listen(7600, "127.0.0.1"), "listening");
  const balancer = await through(echo, "--metrics-listen", "7600");
  expect(await ping(dial(balancer))).toBe("ping");
  expect(await balancer.printStatus()).toContain("cannot listen on 127.0.0.1:7600: another program has that port");
  squatter.close();
  const page = (path: string) => request({ host: "127.0.0.1", port: 7600, path });
  expect((await waitFor("the port", () => page("/metrics"))).body).toContain(
    'kubemoor_relayed_bytes_total{to="clients"} 4',
  );
  expect((await page("/status")).status).toBe(404);
});

test("a taken listener is an error that names it", async () => {
  const first = await through(echo);
  const second = await kubemoor(network.hub, [
    "balancer",
    "--server",
    "127.0.0.1:1",
    "--listen",
    first.address,
    "--state-dir",
    network.dir,
  ]);
  expect(second).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`error: cannot listen on ${first.address}: another program`),
  });
});

test("SIGTERM lets a request in flight finish, takes no new ones, and does not wait for a stream that never ends", async () => {
  const balancer = await through((socket) =>
    socket.once("data", (asked) => {
      if (String(asked).startsWith("slow")) return void setTimeout(() => socket.end("done"), 700);
      const timer = setInterval(() => socket.write("event"), 50);
      socket.on("close", () => clearInterval(timer));
    }),
  );
  const [slow, endless] = [dial(balancer), dial(balancer).resume()];
  slow.write("slow".padEnd(100));
  endless.write("watch");
  await open(balancer, 2);
  balancer.process.signal("SIGTERM");
  expect(await text(slow)).toBe("done");
  await expect(ping(dial(balancer))).rejects.toThrow("ECONNREFUSED");
  expect(await Promise.race([balancer.process.exited, sleep(2000, "still running")])).toBe(0);
});

test.each([
  [["balancer", "--server", "http://cp"], 2, 'error: --server: "http://cp" must use https://'],
  [["balancer", "--config", "/absent.yaml"], 2, "error: /absent.yaml does not exist"],
  [["balancer", "--sever", "cp"], 2, "Did you mean --server?"],
  [["kubeconfig", "/absent.conf"], 2, "error: there is no kubeconfig at /absent.conf"],
  [["status"], 1, "no balancer answers at 127.0.0.1:7446 (nothing listens there)"],
])("%j exits with %i and a message", async (args, code, message) => {
  const result = await kubemoor(network.hub, args);
  expect(result).toMatchObject({ code, stdout: "", stderr: expect.stringContaining(message) });
  expect(result.stderr).not.toMatch(/^\s+at /m);
});
