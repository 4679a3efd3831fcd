// Holds today's build to the record of every release. CONTRIBUTING.md says how a record is made.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { openBuild, REPOSITORY } from "../released/build.js";
import { typeErrors } from "../released/exports/type-check.js";
import { listRuleset } from "../released/observe/nftables.js";
import { observe } from "../released/observe/observe.js";
import { DAEMON_NAMES } from "../released/observe/settings.js";
import { ADDRESSES_ANNOTATION, CUSTOM_RESOURCE_PLURALS, type StoredObject } from "../released/observe/stored-files.js";
import { type Facts, missingFacts, ReleaseRecord, TOPICS } from "../released/record.js";
import { untilProxySynced } from "../released/scenario/daemons.js";
import {
  DELETED_SERVICE,
  JOINING_NODE_NAME,
  KUBEMOOR_API,
  NODES,
  uninitialisedNode,
} from "../released/scenario/objects.js";
import { PROXY, Scenario } from "../released/scenario/scenario.js";

/** A daemon starts and a controller takes its Lease within this, on two busy cores. */
const UNTIL_STARTED = { timeout: 30_000, interval: 100 };
/** A build that lacks facts is waited for on each topic, and must still get as far as listing them. */
const OBSERVE_TIMEOUT_MS = 360_000;

interface StateFile {
  readonly replicas: readonly { readonly ip: string; readonly port: number; readonly name?: string }[];
  readonly names: Readonly<Record<string, readonly string[]>>;
  readonly seeds: readonly string[];
  readonly serviceIp: string;
}

const build = openBuild(REPOSITORY);
const records = ReleaseRecord.all();
let scenario: Scenario;
let observed: Facts;

beforeAll(async () => {
  scenario = await Scenario.start(build);
  observed = (await observe(scenario, records)).facts;
}, OBSERVE_TIMEOUT_MS);
afterAll(() => scenario?.close());

/** The daemon ends with the test, and its rules with it. */
function startDaemon(commandLine: string) {
  const daemon = scenario.spawn(commandLine);
  onTestFinished(async () => {
    await daemon.stop("SIGTERM");
    await scenario.node.nft("flush ruleset");
  });
  return daemon;
}

async function jsonOf(commandLine: string): Promise<unknown> {
  return JSON.parse((await scenario.call(`${commandLine} -o json`)).stdout);
}

const containing = (items: readonly object[]) =>
  expect.arrayContaining(items.map((item) => expect.objectContaining(item)));

test("there is a record", () => expect(records).not.toEqual([]));

describe.each(records)("the release $commit", (record) => {
  const stored = (name: string) => record.read(`stored/${name}`);

  /** Copies a stored file into a folder of the test's own, and returns that folder. */
  function restore(name: string) {
    const dir = `${record.commit}-${name}`;
    scenario.writeFile(`${dir}/${name}`, stored(name));
    return dir;
  }

  test.each(TOPICS)("nothing is missing from its %s", (topic) => {
    const missing = missingFacts(record.facts(topic), observed[topic]);
    expect(missing, `this build lacks these lines of ${record.commit}/${topic}.txt`).toEqual([]);
  });

  test("today's exported types can stand in for its own", async () => {
    expect(await typeErrors(record, build)).toBe("");
  });

  test.each(DAEMON_NAMES)("its %s config file gives the same settings", async (daemon) => {
    const name = `${daemon}-config.yaml`;
    const printed = await scenario.output(`${daemon} --config ${restore(name)}/${name} --print-config`, { env: {} });
    expect(parse(printed)).toMatchObject(parse(stored(name)));
  });

  test("its node-ip config file gives the same choice, in the same files", async () => {
    const dir = restore("node-ip-config.yaml");
    await scenario.output(`node-ip --config ${dir}/node-ip-config.yaml`, { env: {} });
    expect(scenario.readFile(`${dir}/node-ip.env`)).toBe(stored("node-ip.env"));
    expect(JSON.parse(scenario.readFile(`${dir}/state/node-ip.json`))).toMatchObject(
      JSON.parse(stored("node-ip.json")),
    );
  });

  test("its node-ip.json keeps the node on the remembered pair", async () => {
    const { addresses } = JSON.parse(stored("node-ip.json")) as { addresses: string[] };
    expect(await jsonOf(`node-ip --state-dir ${restore("node-ip.json")}`)).toMatchObject({ addresses });
  });

  test("its uplink.json gives a balancer the replicas, the DNS answers and the ClusterIP", async () => {
    const { replicas, names, seeds, serviceIp } = JSON.parse(stored("uplink.json")) as StateFile;
    // With no DNS and no credentials, the balancer can know these only from the file.
    const hosts = scenario.readFile("hosts");
    scenario.writeFile("hosts", "");
    onTestFinished(() => scenario.writeFile("hosts", hosts));
    const dir = restore("uplink.json");
    startDaemon(`balancer --server ${seeds.join()} --kubeconfig missing.conf --service-ip auto --state-dir ${dir}`);

    const resolved = Object.values(names).flat();
    const expected = replicas.map(({ ip, port, name }) => ({
      address: `${ip}:${port}`,
      name,
      learnedFrom: expect.arrayContaining(resolved.includes(ip) ? ["memory", "dns"] : ["memory"]),
    }));
    await expect
      .poll(() => jsonOf("status balancer"), UNTIL_STARTED)
      .toMatchObject({ balancer: { replicas: containing(expected), serviceIp: { address: `${serviceIp}:443` } } });
  });

  test("its kubeconfig extension gives a balancer its seeds", async () => {
    const { servers } = parse(stored("kubeconfig.yaml")).clusters[0].cluster.extensions[0].extension as {
      servers: string[];
    };
    const dir = restore("kubeconfig.yaml");
    startDaemon(`balancer --kubeconfig ${dir}/kubeconfig.yaml --state-dir ${dir}`);
    await expect.poll(() => jsonOf("status balancer"), UNTIL_STARTED).toMatchObject({ balancer: { seeds: servers } });
  });

  test("its annotation gives a Node its addresses", async () => {
    const annotation = stored("node-addresses.json");
    const path = `${NODES}/${JOINING_NODE_NAME}`;
    await scenario.api("DELETE", path);
    await scenario.api("POST", NODES, uninitialisedNode({ [ADDRESSES_ANNOTATION]: annotation }));
    startDaemon("controller --state-dir controller-state");

    const { addresses } = JSON.parse(annotation) as { addresses: string[] };
    const expected = containing(addresses.map((address) => ({ type: "InternalIP", address })));
    await expect
      .poll(() => scenario.api("GET", path), UNTIL_STARTED)
      .toMatchObject({ status: { addresses: expected } });
  });

  test.each(CUSTOM_RESOURCE_PLURALS)("its %s are stored under today's CRD with nothing pruned", async (plural) => {
    const object = JSON.parse(stored(`${plural}.json`)) as StoredObject;
    const path = `${KUBEMOOR_API}/${plural}/${object.metadata.name}`;
    await scenario.api("DELETE", path);
    await scenario.api("POST", `${KUBEMOOR_API}/${plural}`, object);
    if (object.status) await scenario.api("PATCH", `${path}/status`, { status: object.status });
    expect(await scenario.api("GET", path)).toMatchObject(object);
  });

  test("the balancer takes over its nftables table", async () => {
    await scenario.node.nft(stored("ruleset.nft"));
    const tables = () => scenario.node.run(["nft", "list", "tables"]).then((text) => text.split("\n").sort());
    const before = await tables();
    startDaemon(`balancer --service-ip 10.96.0.1 --service-ip-lease 7m --state-dir ${record.commit}-takeover`);

    await expect
      .poll(() => jsonOf("status balancer"), UNTIL_STARTED)
      .toMatchObject({ balancer: { serviceIp: { state: "active" }, problems: [] } });
    expect(await listRuleset(scenario.node)).toContain("10.96.0.1 timeout 7m");
    expect(await tables()).toEqual(expect.arrayContaining(before));
  });

  test("the proxy takes over its nftables tables, keeps session affinity, and removes what is out of date", async () => {
    const ruleset = stored("ruleset.nft");
    const affinitySet = `ip kubemoor_proxy ${/set (clients_\w+)/.exec(ruleset)?.[1]}`;
    await scenario.node.nft(`${ruleset}\nadd element ${affinitySet} { 192.0.2.9 timeout 1h }`);
    expect(await listRuleset(scenario.node)).toContain(DELETED_SERVICE.clusterIp);
    await untilProxySynced(scenario, startDaemon(`${PROXY} --state-dir ${record.commit}-proxy`));

    await expect.poll(() => listRuleset(scenario.node), UNTIL_STARTED).not.toContain(DELETED_SERVICE.clusterIp);
    expect(await scenario.node.run(["nft", `list set ${affinitySet}`])).toContain("192.0.2.9");
    expect(await jsonOf("status proxy")).toMatchObject({ proxy: { problems: [] } });
    for (const service of ["web", "affinity"])
      expect(await jsonOf(`explain ${service}`)).toMatchObject({ kernel: { state: "agrees" } });
  });
});
