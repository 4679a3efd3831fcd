// Runs on a lab host, and sends real packets when agent.ts asks it to. It is plain JavaScript, so that it starts quickly.
import { createSocket } from "node:dgram";
import { Resolver } from "node:dns/promises";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { connect, createServer, isIPv6 } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** This is long enough that a busy machine is not taken for a dropped packet. */
const SILENCE_MS = 1500;
const FIRST_UDP_PORT = 10_000;
const UDP_PORTS = 20_000;
const RESERVED_PORTS = "/proc/sys/net/ipv4/ip_local_reserved_ports";

let udpFlows = 0;
const held = new Map();
const loads = new Map();

const udpSocket = (host) => createSocket(isIPv6(host) ? "udp6" : "udp4");

/**
 * A SYN that passes a node before the Service's rule is written leaves a conntrack entry with no DNAT for two minutes. A later
 * connection from the same port would follow that entry and be lost, so the kernel must not choose the port again.
 */
function retirePort(port) {
  writeFileSync(RESERVED_PORTS, [readFileSync(RESERVED_PORTS, "utf8").trim(), port].filter(Boolean).join());
}

/** Opens one connection, and resolves to "BACKEND from SOURCE", "reject" or "drop". `onUnanswered` gets the port of a lost SYN. */
function attempt(target, onUnanswered) {
  const { protocol = "tcp", host, port, source, sourcePort, bytes = 1, silenceMs = SILENCE_MS } = target;
  return new Promise((resolve) => {
    const socket = protocol === "tcp" ? connect({ host, port, localAddress: source }) : udpSocket(host);
    let ended = false;
    const end = (outcome) => {
      if (ended) return;
      ended = true;
      clearTimeout(timer);
      if (protocol === "udp") return socket.close(() => resolve(outcome));
      if (socket.connecting && outcome === "drop") onUnanswered?.(socket.localPort);
      if (socket.connecting || socket.destroyed) socket.destroy();
      else socket.resetAndDestroy();
      resolve(outcome);
    };
    const timer = setTimeout(end, silenceMs, "drop");
    // A datagram that this host's own rules stop gives EPERM. Whether it was rejected or dropped shows only afterwards.
    const onError = ({ code }) => code !== "EPERM" && end(code === "ECONNREFUSED" ? "reject" : code);
    socket
      .on("error", onError)
      .once(protocol === "tcp" ? "data" : "message", (reply) =>
        end(reply.length < bytes ? "cut short" : String(reply).trimEnd()),
      );
    if (protocol === "tcp") return;
    // A port that was used before would follow its old flow.
    socket.bind(sourcePort ?? FIRST_UDP_PORT + (udpFlows++ % UDP_PORTS), source, () =>
      socket.connect(port, host, (error) =>
        error ? onError(error) : socket.send("?".repeat(bytes), (failed) => failed && onError(failed)),
      ),
    );
  });
}

const commands = {
  async serve({ hosts, ports }) {
    for (const host of hosts) {
      for (const port of ports) {
        const name = isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
        const tcp = createServer((socket) => {
          const answer = () => socket.write(`${name} from ${socket.remoteAddress}`);
          socket.on("error", () => {}).on("data", answer);
          answer();
        });
        const udp = udpSocket(host).on("message", (question, from) =>
          udp.send(`${name} from ${from.address}`.padEnd(question.length), from.port, from.address),
        );
        await Promise.all(
          [tcp.listen({ host, port, backlog: 4096 }), udp.bind(port, host)].map((each) => once(each, "listening")),
        );
      }
    }
  },

  async probe({ target, tries }) {
    const seen = new Set();
    for (let left = tries; left > 0 && !seen.has("drop") && !seen.has("reject"); left--)
      seen.add(await attempt(target, retirePort));
    return [...seen].sort();
  },

  /** Attempts overlap, so one that is lost does not delay the next. */
  async firstReach({ target, prefix, everyMs }) {
    let reachedAt;
    while (reachedAt === undefined) {
      void attempt({ ...target, silenceMs: 200 }).then((outcome) => {
        if (outcome.startsWith(prefix)) reachedAt ??= performance.timeOrigin + performance.now();
      });
      await sleep(everyMs);
    }
    return reachedAt;
  },

  async hold({ id, target: { host, port, silenceMs = SILENCE_MS } }) {
    const socket = held.get(id) ?? connect({ host, port }).on("error", () => {});
    if (held.has(id)) socket.write("?");
    held.set(id, socket);
    return String(await once(socket, "data", { signal: AbortSignal.timeout(silenceMs) }).catch(() => "lost"));
  },

  startLoad({ id, target, workers, pauseMs }) {
    const load = { counts: {}, stopped: false };
    const work = async () => {
      while (!load.stopped) {
        // This is shorter than TCP's first retransmission, so that one lost SYN shows.
        const outcome = (await attempt({ silenceMs: 950, ...target })).split(" ")[0];
        load.counts[outcome] = (load.counts[outcome] ?? 0) + 1;
        if (pauseMs) await sleep(pauseMs);
      }
    };
    loads.set(id, Object.assign(load, { done: Promise.all(Array.from({ length: workers }, work)) }));
  },

  async stopLoad({ id }) {
    const load = Object.assign(loads.get(id), { stopped: true });
    await load.done;
    return load.counts;
  },

  async resolve({ server, name, tries }) {
    const seen = new Set();
    for (let left = tries; left > 0; left--) {
      const resolver = new Resolver({ timeout: SILENCE_MS, tries: 1 });
      resolver.setServers([server]);
      try {
        for (const address of await resolver.resolve4(name)) seen.add(address);
      } catch (error) {
        return [error.code];
      }
    }
    return [...seen].sort();
  },

  async get({ url }) {
    const [response] = await once(get(url, { agent: false, signal: AbortSignal.timeout(5000) }), "response");
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  },
};

createInterface(process.stdin).on("line", async (line) => {
  const { call, command, input } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ call, result: await commands[command](input) }));
  } catch (error) {
    console.log(JSON.stringify({ call, error: error.message }));
  }
});
