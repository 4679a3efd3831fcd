// A model of nftables and a generator of cluster changes, for the proxy's property tests.
import fc from "fast-check";
import type { Plan } from "../../src/proxy/routing/plan.js";
import { readService, type Service } from "../../src/proxy/watch/service.js";
import { readSlice, type Slice } from "../../src/proxy/watch/slice.js";

/** A chain's entries are its rules by position, and a set's or map's entries are its elements. */
type ModelObject = { kind: string; declaration: string; entries: Record<string, string> };
/** The keys are "chain NAME" and "set NAME", since a map shares its namespace with the sets. */
type ModelTable = Record<string, ModelObject>;

const COMMAND = /^(add|delete|flush) (\w+) (ip6? \w+)(?: (\w+))?(?: (.*))?$/s;

function referencesIn(text: string) {
  return Array.from(text.matchAll(/(?:goto |jump |(@))(\w+)/g), ([, at, name]) => `${at ? "set" : "chain"} ${name}`);
}

function isReferenced(table: ModelTable, id: string) {
  return Object.values(table).some(({ entries }) => referencesIn(Object.values(entries).join(" ")).includes(id));
}

/** Like the kernel, it applies all of a transaction or none, and refuses dangling references and deleting what is absent. */
export class NftablesModel {
  tables: Record<string, ModelTable> = {};

  apply(commands: readonly string[]) {
    const draft = this.save();
    for (const command of commands) applyCommand(draft, command);
    this.tables = draft;
  }

  save(): Record<string, ModelTable> {
    return JSON.parse(JSON.stringify(this.tables));
  }

  outline(table: string) {
    const objects = this.tables[table] && Object.entries(this.tables[table]);
    return objects?.map(([id, { kind }]) => `\t${kind} ${id.split(" ")[1]} {\n\t}`).join("\n");
  }

  isInUse(name: string, set: string, element: number) {
    const table = this.tables[name] ?? {};
    return table[`set ${set}`]?.entries[element] !== undefined && isReferenced(table, `set ${set}`);
  }
}

function applyCommand(tables: Record<string, ModelTable>, command: string) {
  const refuse = (why: string): never => {
    throw new Error(`${why}: ${command}`);
  };
  const [, verb, kind = "", tableName = "", name, rest = ""] = COMMAND.exec(command) ?? refuse("syntax error");
  if (`${verb} ${kind}` === "add table") tables[tableName] ??= {};
  const table = tables[tableName] ?? refuse("no such table");
  const id = `${kind === "chain" || kind === "rule" ? "chain" : "set"} ${name}`;
  const object = () => table[id] ?? refuse(`no such ${id}`);
  const elements = () => rest.slice(2, -2).split(",\n");
  for (const target of referencesIn(rest)) if (!table[target]) refuse(`no such ${target}`);

  switch (`${verb} ${kind}`) {
    case "add table":
      return;
    case "delete table":
      return void delete tables[tableName];
    case "flush table":
      for (const each of Object.values(table)) if (each.kind === "chain") each.entries = {};
      return;
    case "add chain":
    case "add set":
    case "add map":
      table[id] ??= { kind, declaration: rest, entries: {} };
      return void (object().declaration === rest || refuse("it exists with another declaration"));
    case "flush chain":
      return void (object().entries = {});
    case "delete chain":
    case "delete set":
    case "delete map":
      if (object() && isReferenced(table, id)) refuse("resource busy");
      return void delete table[id];
    case "add rule":
      return void (object().entries[Object.keys(object().entries).length] = rest);
    case "add element":
      for (const [key = "", value = ""] of elements().map((each) => each.split(" : ")))
        if ((object().entries[key] ??= value) !== value) refuse(`${key} exists with another value`);
      return;
    case "delete element":
      for (const key of elements()) {
        if (object().entries[key] === undefined) refuse(`no such element ${key}`);
        delete object().entries[key];
      }
      return;
    default:
      refuse("unknown command");
  }
}

export const NODE = "here";
export const BASE_INPUTS = {
  pods: { subnets: ["10.244.0.0/16"] },
  masqueradeAll: false,
  masqueradeBit: 14,
  nodePortSubnets: ["10.0.0.5/32"],
  serviceSubnets: ["10.96.0.0/12"],
  apiservers: [],
};

/** There are few names and addresses, so that Services often share chains and compete for a frontend. */
const index = fc.integer({ min: 1, max: 3 });
const policy = fc.constantFrom("Cluster", "Local");
const orDeleted = <T>(content: fc.Arbitrary<T>) => fc.option(content, { nil: undefined, freq: 5 });
const serviceSpec = fc.record({
  isDualStack: fc.boolean(),
  hasLoadBalancer: fc.boolean(),
  nodePort: fc.constantFrom(undefined, 30080),
  loadBalancerSourceRanges: fc.subarray(["192.0.2.0/24"]),
  sessionAffinity: fc.constantFrom("None", "ClientIP"),
  internalTrafficPolicy: policy,
  externalTrafficPolicy: policy,
});

export const clusterChange = fc.oneof(
  fc.record({ type: fc.constant("service" as const), index, spec: orDeleted(serviceSpec) }),
  fc.record({
    type: fc.constant("slice" as const),
    index,
    family: fc.constantFrom("IPv4", "IPv6"),
    pods: orDeleted(fc.subarray([1, 2, 3])),
  }),
);
export type ClusterChange = typeof clusterChange extends fc.Arbitrary<infer Change> ? Change : never;

/** Holds the objects that informers would, and passes each change on to a Plan. */
export class ClusterModel {
  private readonly services = new Map<string, Service | undefined>();
  private readonly slices = new Map<string, Slice | undefined>();

  apply(change: ClusterChange, plan: Plan) {
    const name = `web-${change.index}`;
    if (change.type === "service") {
      const { index, spec } = change;
      const after =
        spec &&
        readService({
          metadata: { name, namespace: "ns" },
          spec: {
            ...spec,
            clusterIPs: [`10.96.0.${index}`, ...(spec.isDualStack ? [`fd96::${index}`] : [])],
            ports: [{ port: 80, nodePort: spec.nodePort }],
          },
          status: { loadBalancer: { ingress: spec.hasLoadBalancer ? [{ ip: "198.51.100.1" }] : [] } },
        });
      plan.changeService(this.services.get(name), after);
      this.services.set(name, after);
    } else {
      const { family, pods } = change;
      const after =
        pods &&
        readSlice({
          metadata: { name: name + family, namespace: "ns", labels: { "kubernetes.io/service-name": name } },
          addressType: family,
          ports: [{ port: 8080 }],
          endpoints: pods.map((pod) => ({
            addresses: [family === "IPv4" ? `10.244.0.${pod}` : `fd44::${pod}`],
            nodeName: pod === 1 ? NODE : "elsewhere",
          })),
        });
      plan.changeSlice(this.slices.get(name + family), after);
      this.slices.set(name + family, after);
    }
  }

  /** Gives a new Plan the objects as they are now, as an informer's first list would. */
  listInto(plan: Plan) {
    for (const service of this.services.values()) plan.changeService(undefined, service);
    for (const slice of this.slices.values()) plan.changeSlice(undefined, slice);
  }
}
