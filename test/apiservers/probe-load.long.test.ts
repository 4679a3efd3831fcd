// What the proxy and the library ask of the apiservers, by their audit logs. etcd has its default progress interval.
import { expect, onTestFinished, test } from "vitest";
import type { AuditedRequest } from "../../lab/cluster/audit-log.js";
import { store } from "../../lab/cluster/bulk.js";
import { spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { connect } from "../../src/client/index.js";
import { EVENTUALLY } from "../support/lab.js";
import { useSites } from "../support/proxy.js";

const lab = useSites({ replicas: 3, rareProgress: true, auditedUsers: ["system:kube-proxy", "watcher"] });
const MAPS = "/api/v1/namespaces/default/configmaps";
const STALL_TIMEOUT_MS = 1000;

const requestsSince = (time: number, holds: (request: AuditedRequest) => boolean) =>
  lab.cluster.replicas.flatMap((replica) =>
    replica
      .auditLog()
      .filter((request) => request.receivedAt >= time && holds(request))
      .map((request) => ({ replica, ...request })),
  );

async function watchMaps() {
  const startedAt = Date.now();
  const user = await lab.cluster.pki.issueUser("watcher", "system:masters");
  const warnings: string[] = [];
  const log = { debug() {}, info() {}, error() {}, warn: (_: object, message: string) => void warnings.push(message) };
  const kubeconfig = lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, user });
  const cluster = await connect({ kubeconfig, servers: lab.cluster.servers, log });
  onTestFinished(() => cluster.close());
  const cache = cluster.cache(MAPS, { stallTimeoutMs: STALL_TIMEOUT_MS });
  await cache.synced;
  const requests = (verb: string) =>
    requestsSince(startedAt, (each) => each.resource === "configmaps" && each.verb === verb);
  const streams = () => requests("watch").filter(({ query }) => query.has("allowWatchBookmarks"));
  await waitFor("a comparative watch", () => requests("watch").length > streams().length);
  return { cache, warnings, requests, streams };
}

test("a quiet watch keeps its stream, though no bookmark comes", async () => {
  const { cache, warnings, requests, streams } = await watchMaps();
  const [opened, asked] = [streams().length, requests("watch").length];
  await waitFor("three more stall timeouts", () => requests("watch").length >= asked + 3);
  expect(streams()).toHaveLength(opened);
  expect(requests("list").map(({ query }) => query.get("resourceVersion"))).toEqual([null]);
  expect([cache.stale, warnings.filter((each) => each.includes("watch"))]).toEqual([undefined, []]);
});

test("a watch leaves a healthy replica whose cache is stuck, and says so", async () => {
  const { cache, warnings, requests } = await watchMaps();
  // The first request may have been hedged, so the stream's replica is found as the one that is never asked to compare.
  const neverAsked = () =>
    lab.cluster.replicas.filter(
      (each) => !requests("watch").some(({ replica, query }) => replica === each && !query.has("allowWatchBookmarks")),
    );
  await waitFor("both others to be asked", () => neverAsked().length === 1);
  const stuck = neverAsked()[0]!;
  // An apiserver has a connection to etcd for each resource. Only that of ConfigMaps gets a packet as large as this event.
  await stuck.host.nft(
    "table inet stuck { chain in { type filter hook input priority 0; tcp sport 2379 meta length > 1400 drop; }; }",
  );
  onTestFinished(() => stuck.host.nft("delete table inet stuck"));
  const other = lab.cluster.replicas.find((each) => each !== stuck)!;
  await other.request(MAPS, "POST", { metadata: { name: "large" }, data: { filler: "x".repeat(5000) } });
  await expect.poll(() => cache.get("large", "default"), EVENTUALLY).toBeDefined();
  expect(warnings.join()).toContain(`${stuck.address} has not sent changes`);
});

test("a proxy's start costs what kube-proxy's does: one list of each collection, from a watch cache", async () => {
  const filler = { filler: "x".repeat(20_000) };
  const slices = Array.from({ length: 300 }, (_, index) => ({
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: { name: `large-${index}`, namespace: "default", annotations: filler },
    addressType: "IPv4",
    endpoints: [],
  }));
  for (let start = 0; start < slices.length; start += 30)
    await store(lab.cluster, "endpointslices", slices.slice(start, start + 30));
  const listsSince = (time: number) =>
    requestsSince(
      time,
      ({ verb, resource, query }) =>
        verb === "list" &&
        resource !== "apiserverreplicas" &&
        !/name=kubernetes/.test(`${query.get("fieldSelector")}${query.get("labelSelector")}`),
    )
      .map(({ resource, query }) => `${resource} at ${query.get("resourceVersion")}`)
      .sort();

  const stockStartedAt = Date.now();
  const stock = spawnKubeProxy(lab.twin.node, [...lab.flags, "--proxy-mode=nftables"]);
  await untilKubeProxySynced(stock, [4, 6]).finally(() => stock.stop());
  const stockLists = listsSince(stockStartedAt);

  const startedAt = Date.now();
  await lab.proxy([`--server=${lab.cluster.servers}`]);
  // A hedge would have left by now.
  await sleep(1000);
  expect(listsSince(startedAt)).toEqual(["endpointslices at 0", "nodes at 0", "servicecidrs at 0", "services at 0"]);
  expect(stockLists).toEqual(expect.arrayContaining(listsSince(startedAt)));
});
