// `npm run bench` runs every benchmark, and `npm run bench -- failover rest` only those named.
// `npm run bench -- failover --case freeze --trials 3` runs one case of that part.
import { cpus, release } from "node:os";
import { parseArgs } from "node:util";
import { bundled } from "./bundled.js";
import { CASE_NAMES, failover } from "./failover/failover.js";
import { leaders } from "./failover/leaders.js";
import { library } from "./library.js";
import { maintenance } from "./maintenance.js";
import { memory } from "./memory.js";
import { nodes } from "./nodes.js";
import { outside } from "./outside.js";
import { affinity } from "./proxy/affinity.js";
import { apiCost } from "./proxy/api-cost.js";
import { comparison } from "./proxy/comparison.js";
import { explain, shapes } from "./proxy/shapes.js";
import { proxy } from "./proxy/scale.js";
import { udp } from "./proxy/udp.js";
import { replicas } from "./replicas.js";
import { Report } from "./report.js";
import { rest } from "./rest.js";
import { simulation } from "./simulation.js";
import { throughput } from "./throughput.js";
import { topology } from "./topology.js";

const { values, positionals: names } = parseArgs({
  allowPositionals: true,
  options: {
    small: { type: "boolean" },
    slow: { type: "boolean" },
    case: { type: "string", multiple: true },
    trials: { type: "string" },
  },
});
const scope = (["small", "slow"] as const).find((each) => values[each]) ?? "usual";
const trials = values.trials === undefined ? undefined : Number(values.trials);

const BENCHMARKS: Readonly<Record<string, (report: Report) => Promise<void>>> = {
  failover: (report) => failover(report, { cases: values.case, trials }),
  leaders,
  maintenance: (report) => maintenance(report, trials),
  outside,
  bundled,
  library,
  rest,
  memory,
  throughput,
  simulation,
  proxy: (report) => proxy(report, scope),
  "api-cost": apiCost,
  comparison,
  affinity,
  shapes,
  explain,
  udp,
  topology,
  nodes,
  replicas,
};

const wanted = names.length > 0 ? names : Object.keys(BENCHMARKS);
const unknown = wanted.find((name) => !Object.hasOwn(BENCHMARKS, name));
if (unknown)
  refuse(`There is no benchmark named ${unknown}. The benchmarks are ${Object.keys(BENCHMARKS).join(", ")}.`);
const unknownCase = values.case?.find((name) => !CASE_NAMES.includes(name));
if (unknownCase) refuse(`There is no case named ${unknownCase}. The cases are ${CASE_NAMES.join(", ")}.`);
if (trials !== undefined && !(Number.isInteger(trials) && trials > 0)) refuse("--trials takes a whole number above 0.");

console.log(`${cpus().length} x ${cpus()[0]?.model}, Linux ${release()}, Node ${process.version}`);
const report = new Report();
for (const name of wanted) await BENCHMARKS[name]?.(report);
process.exit(report.finish() ? 0 : 1);

function refuse(message: string): never {
  console.error(message);
  process.exit(2);
}
