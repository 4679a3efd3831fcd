// Measures the balancer's resident memory beside an idle Node.js of the same build, and what its parts cost.
import { join } from "node:path";
import { buildSync } from "esbuild";
import { Cluster } from "../lab/cluster/cluster.js";
import type { Host } from "../lab/network/host.js";
import { KUBEMOOR } from "../lab/nodes/kubemoor.js";
import type { LabProcess } from "../lab/process.js";
import { sleep } from "../lab/wait.js";
import { inputsOf } from "../release/build.js";
import { MINUTE } from "../src/base/time/clock.js";
import { startBalancer } from "./contenders.js";
import { progress, type Report } from "./report.js";

const REST_MS = 10 * MINUTE;
/** A balancer gives memory back 20 s after a burst has begun to leave. */
const AFTER_BURST_MS = MINUTE;
const BURST_CONNECTIONS = 1900;
const MAX_MB_OVER_IDLE = 15;

const IDLE = "setInterval(() => {}, 1e6)";
const NETWORKING = 'require("tls").createSecureContext(); require("http"); require("http2")';
const LIBRARIES = {
  "the logger, pino": 'require("pino").pino({}, { write() {} }).info("x")',
  "the schemas, zod": 'import * as z from "zod"; z.object({ a: z.array(z.string()) }).parse({ a: [] })',
  "the metrics, prom-client": 'new (require("prom-client").Gauge)({ name: "a", help: "b" })',
  yaml: 'require("yaml").parse("a: [1]")',
};
/** Node.js crashes while it builds a snapshot that has loaded `http`, so a snapshot can hold only the libraries that do without. */
const PARSERS = [LIBRARIES["the schemas, zod"], LIBRARIES.yaml];
const AFTER_SNAPSHOT = `require("v8").startupSnapshot.setDeserializeMainFunction(() => { ${NETWORKING}; ${IDLE} })`;
const V8_SETTINGS = ["--no-opt --no-maglev", "--lite-mode", "--optimize-for-size"];
/** Each connection makes one request, and stays open until the last has. */
const BURST = `const [port, ca, count] = process.argv.slice(1);
  const { once } = require("events"), tls = require("tls"), options = { port, host: "127.0.0.1", servername: "kubernetes" };
  const secureContext = tls.createSecureContext({ ca: require("fs").readFileSync(ca) });
  (async () => {
    for (let made = 0; made < count; made++) {
      const socket = tls.connect({ ...options, secureContext });
      socket.write("GET /livez HTTP/1.1\\r\\nHost: kubernetes\\r\\n\\r\\n");
      await once(socket, "data");
    }
    process.exit();
  })();`;

export async function memory(report: Report): Promise<void> {
  const cluster = await Cluster.start();
  const packaged = join(inputsOf("amd64"), "node/bin/node");
  let hosts = 0;
  const addHost = (): Promise<Host> => cluster.network.addHost(`node-${hosts}`, 21 + hosts++);
  const balancerOn = async (...runtime: readonly string[]): ReturnType<typeof startBalancer> =>
    startBalancer(cluster, await addHost(), ["--service-ip", cluster.serviceIp], {
      executable: [...runtime, ...KUBEMOOR.slice(1)],
    });
  const { hub } = cluster.network;
  let bundles = 0;
  const bundle = (statements: readonly string[]): string => {
    const outfile = cluster.path(`idle-${bundles++}.cjs`);
    const stdin = { contents: statements.join(";"), resolveDir: process.cwd() };
    buildSync({ stdin, outfile, bundle: true, platform: "node", minifyWhitespace: true });
    return outfile;
  };
  const idleWith = (node: string, ...statements: readonly string[]): LabProcess =>
    hub.spawn([node, bundle([...statements, IDLE])]);

  const builds = [];
  for (const [name, node] of Object.entries({ "the machine's": process.execPath, "the packages'": packaged }))
    builds.push({ name, idle: idleWith(node), balancer: await balancerOn(node) });
  const parts = new Map([["idle, with TLS, HTTP and HTTP/2 loaded", idleWith(packaged, NETWORKING)]]);
  for (const [name, use] of Object.entries(LIBRARIES)) parts.set(`and ${name}`, idleWith(packaged, NETWORKING, use));
  parts.set("and zod with yaml", idleWith(packaged, NETWORKING, ...PARSERS));
  const snapshot = [packaged, "--snapshot-blob", cluster.path("libraries.blob")];
  await hub.run([...snapshot, "--build-snapshot", bundle([...PARSERS, AFTER_SNAPSHOT])]);
  parts.set("and those two from a startup snapshot", hub.spawn(snapshot));
  for (const flags of V8_SETTINGS)
    parts.set(`the balancer with ${flags}`, (await balancerOn(packaged, ...flags.split(" "))).process);
  progress(`at rest for ${REST_MS / MINUTE} minutes`);
  await sleep(REST_MS);

  const measured = builds.map((each) => ({
    ...each,
    idleMb: each.idle.memoryMb(),
    restMb: each.balancer.process.memoryMb(),
  }));
  report.table("Resident MB on the packages' Node.js", [
    ["", "MB"],
    ...[...parts].map(([name, running]) => [name, running.memoryMb().toFixed(1)]),
  ]);
  progress(`${BURST_CONNECTIONS} connections`);
  for (const { balancer } of builds)
    await balancer.host.run([
      process.execPath,
      "-e",
      BURST,
      String(balancer.port),
      cluster.writeFile("burst-ca.crt", cluster.pki.ca),
      `${BURST_CONNECTIONS}`,
    ]);
  await sleep(AFTER_BURST_MS);

  const rows = measured.map(({ name, idleMb, restMb, balancer }) => {
    const [peakMb, afterMb] = [balancer.process.memoryMb("VmHWM"), balancer.process.memoryMb()];
    report.atMost(`On ${name} Node.js: MB over an idle one`, restMb - idleMb, MAX_MB_OVER_IDLE);
    report.atMost(`On ${name} Node.js: MB over an idle one, after a burst`, afterMb - idleMb, MAX_MB_OVER_IDLE);
    return [name, ...[idleMb, restMb, peakMb, afterMb].map((mb) => mb.toFixed(1))];
  });
  report.table("Resident MB", [["NODE.JS", "IDLE", "THE BALANCER", "AT A BURST'S PEAK", "A MINUTE LATER"], ...rows]);
  await cluster.close();
}
