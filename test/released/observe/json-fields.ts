import { DEAD_SERVER } from "../scenario/daemons.js";
import type { Scenario } from "../scenario/scenario.js";

/** Programs branch on the values of these fields. Other strings are data, or wording that is free to change. */
const ENUMERATED =
  /\.(client|cloudProvider|family|front|id|kind|learnedFrom\[\]|origin|outcome|protocol|rule|state|topic)$/;
/** The values of these depend on timing. */
const UNSTABLE = /\.lastSync\.kind$/;
/** The keys of these objects are data, such as the names of replicas. */
const MAPS = /\.findings\[\]\.values$/;

const CALLS = [
  "status",
  "check --kubernetes-dir .",
  ...["web", "hints", "local", "empty", "headless", "skipped"].map((service) => `explain ${service}`),
  "explain keys --all-nodes",
  "explain keys --node no-zone --proxy kube-proxy",
  "node-ip",
  "node-ip --explain",
  "node-ip --explain --subnet 192.0.2.0/24",
  `replicas --probe --components --server 10.77.0.11,${DEAD_SERVER}`,
];

/** The calls of one command share their facts, since a program reads them all with the same code. */
export async function observeJsonFields(scenario: Scenario): Promise<string[]> {
  const facts: string[] = [];
  for (const call of CALLS) {
    const { stdout } = await scenario.call(`${call} -o json`);
    facts.push(...jsonFields(stdout).map((field) => `${call.split(" ")[0]} ${field}`));
  }
  return facts;
}

/** As `.path: type` and `.path = value`. Text that is not JSON has no fields. */
export function jsonFields(text: string): string[] {
  try {
    return describe(JSON.parse(text), "");
  } catch {
    return [];
  }
}

function describe(value: unknown, path: string): string[] {
  const typed = (type: string): string => `${path || "."}: ${type}`;
  if (value === null) return [typed("null")];
  if (Array.isArray(value)) return [typed("array"), ...value.flatMap((item) => describe(item, `${path}[]`))];
  if (typeof value === "object") {
    const fields = Object.entries(value).flatMap(([key, item]) =>
      describe(item, `${path}.${MAPS.test(path) ? "*" : key}`),
    );
    return [typed("object"), ...fields];
  }
  const isEnumerated = ENUMERATED.test(path) && !UNSTABLE.test(path);
  return [typed(typeof value), ...(isEnumerated ? [`${path} = ${JSON.stringify(value)}`] : [])];
}
