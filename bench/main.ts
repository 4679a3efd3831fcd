// `npm run bench` runs every benchmark, and `npm run bench -- failover rest` only those named.
import { cpus, release } from "node:os";
import { bundled } from "./bundled.js";
import { failover } from "./failover.js";
import { leaders } from "./leaders.js";
import { library } from "./library.js";
import { networks } from "./networks.js";
import { nodes } from "./nodes.js";
import { outside } from "./outside.js";
import { pods } from "./pods.js";
import { affinity } from "./proxy/affinity.js";
import { proxy } from "./proxy/scale.js";
import { udp } from "./proxy/udp.js";
import { replicas } from "./replicas.js";
import { Report } from "./report.js";
import { rest } from "./rest.js";
import { simulation } from "./simulation.js";
import { throughput } from "./throughput.js";
import { topology } from "./topology.js";

const scope = (["small", "slow"] as const).find((each) => process.argv.includes(`--${each}`)) ?? "usual";
const names = process.argv.slice(2).filter((arg) => arg !== `--${scope}`);

const BENCHMARKS: Readonly<Record<string, (report: Report) => Promise<void>>> = {
  failover,
  pods,
  leaders,
  networks,
  outside,
  bundled,
  library,
  rest,
  throughput,
  simulation,
  proxy: (report) => proxy(report, scope),
  affinity,
  udp,
  topology,
  nodes,
  replicas,
};

const wanted = names.length > 0 ? names : Object.keys(BENCHMARKS);
const unknown = wanted.find((name) => !Object.hasOwn(BENCHMARKS, name));
if (unknown) {
  console.error(`There is no benchmark named ${unknown}. The benchmarks are ${Object.keys(BENCHMARKS).join(", ")}.`);
  process.exit(2);
}

console.log(`${cpus().length} x ${cpus()[0]?.model}, Linux ${release()}, Node ${process.version}`);
const report = new Report();
for (const name of wanted) await BENCHMARKS[name]?.(report);
process.exit(report.finish() ? 0 : 1);
