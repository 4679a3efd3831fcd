// The faults that the soak draws from. Each resolves to its repair.
import { request } from "node:https";
import { type Apiserver, type Fault, FAULTS } from "../cluster/apiserver.js";
import { TOKENS } from "../cluster/cluster.js";
import { FALSE_ALARMS } from "../cluster/false-alarms.js";
import { killReplica } from "../cluster/kill-replica.js";
import { writeThrough } from "../cluster/webhooks.js";
import { sleep, waitFor } from "../wait.js";
import type { Bystanders } from "./bystanders.js";
import type { Churn } from "./churn.js";
import type { Observer } from "./observer.js";
import { MAX_CONNECTIONS, type Scene } from "./scene.js";

export interface Stage extends Scene {
  /** The steady node's proxy or its pod uses this replica, so a fault of it is felt. */
  readonly replica: Apiserver;
  readonly observer: Observer;
  readonly churn: Churn;
  /** A fault tells them which connections it may end. */
  readonly bystanders: Bystanders;
}

export type Repair = () => Promise<unknown>;
export type SoakFault = (stage: Stage) => Promise<Repair>;

const FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1";
const PROXY_BINDING = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:node-proxier";
const PROXY_USER = { kind: "User", apiGroup: "rbac.authorization.k8s.io", name: "system:kube-proxy" };
/** Every replica has taken up a change of RBAC or flow control by then. */
const POLICY_DELAY_MS = 1000;
/** The controller has 45 s, and a busy machine as much again. */
const CONTAINED_TIMEOUT_MS = 90_000;
const nothing: Repair = async () => {};

/** At most one of these is under way at a time. */
export const CONTROL_PLANE_FAULTS: Readonly<Record<string, SoakFault>> = {
  ...Object.fromEntries(
    [...FAULTS, "shutdown" as const].map((fault) => [
      `${fault} of one replica`,
      (stage: Stage) => strike(stage, [stage.replica], fault),
    ]),
  ),
  ...Object.fromEntries(
    (["unplug", "freeze", "etcd partition"] as const).map((fault) => [
      `${fault} of every replica`,
      (stage: Stage) => strike(stage, stage.cluster.replicas, fault),
    ]),
  ),
  ...Object.fromEntries(
    Object.entries(FALSE_ALARMS).map(([name, raise]) => [
      name,
      async ({ cluster, replica, steady, bystanders }: Stage) => {
        // On a busy machine, a replica's pause may last long enough to be a real fault.
        if (name.includes("of one replica")) bystanders.excuse([replica]);
        await raise({
          cluster,
          replica,
          node: steady.site.node,
          proxies: [steady.balancer.process, steady.proxy.process],
        });
        return nothing;
      },
    ]),
  ),

  ...Object.fromEntries(
    (["untrusted certificate", "wrong client CA", "server errors"] as const).map((fault) => [
      `${fault} at one replica`,
      (stage: Stage) => strike(stage, [stage.replica], fault),
    ]),
  ),

  async "another cluster at a replica's address"(stage) {
    stage.observer.distrusted.add(stage.replica);
    const repair = await strike(stage, [stage.replica], "another cluster");
    return async () => {
      await repair();
      stage.observer.distrusted.delete(stage.replica);
    };
  },

  async "a certificate that expires"({ replica }) {
    await replica.serveCertificate({ validFor: "5s" });
    return () => replica.serveCertificate();
  },

  async "unplug of the host of etcd's leader"(stage) {
    const { etcd } = stage.cluster;
    await etcd.moveLeaderOff(...etcd.members.filter((member) => member !== stage.replica.etcd));
    return strike(stage, [stage.replica], "unplug");
  },

  "etcd partition of two replicas": (stage) => strike(stage, [stage.replica, another(stage)], "etcd partition"),

  async "a lost quorum, which returns without the replica in use"(stage) {
    stage.bystanders.excuseAll();
    const repairOwn = await stage.replica.inflict("unplug");
    const repairOther = await killReplica(another(stage));
    return async () => {
      await repairOther();
      await stage.bystanders.untilServed();
      await repairOwn();
    };
  },

  async "429 for the proxies"(stage) {
    const { api, cluster } = stage;
    const limited = { nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: { type: "Reject" } };
    const metadata = { name: "soak" };
    const everything = { verbs: ["*"], apiGroups: ["*"], namespaces: ["*"], clusterScope: true };
    const rules = [
      {
        subjects: [PROXY_USER.name, "nobody"].map((name) => ({ kind: "User", user: { name } })),
        resourceRules: [{ ...everything, resources: ["endpointslices", "selfsubjectreviews"] }],
      },
    ];
    await api.create(`${FLOW_CONTROL}/prioritylevelconfigurations`, { metadata, spec: { type: "Limited", limited } });
    await api.create(`${FLOW_CONTROL}/flowschemas`, {
      metadata,
      spec: { priorityLevelConfiguration: metadata, matchingPrecedence: 2, rules },
    });
    await sleep(POLICY_DELAY_MS);
    // Even a level with no shares serves one request at a time. A body that never ends keeps that seat for a minute.
    const headers = { authorization: `Bearer ${TOKENS.nobody}`, "content-type": "application/json" };
    const review = { port: 6443, method: "POST", path: "/apis/authentication.k8s.io/v1/selfsubjectreviews", headers };
    const unfinished = cluster.replicas.map(({ ip }) =>
      request({ ...review, host: ip, ca: cluster.pki.ca, agent: false }),
    );
    for (const each of unfinished) each.on("error", () => {}).write("{");
    await breakWatches(stage);
    return async () => {
      for (const each of unfinished) each.destroy();
      for (const kind of ["flowschemas", "prioritylevelconfigurations"])
        await api.delete(`${FLOW_CONTROL}/${kind}/soak`);
    };
  },

  async "403 for the proxies"(stage) {
    await stage.api.patch(PROXY_BINDING, { subjects: [] });
    await breakWatches(stage);
    return () => stage.api.patch(PROXY_BINDING, { subjects: [PROXY_USER] });
  },

  "a snapshot of etcd, which is then restored"({ cluster, bystanders }) {
    bystanders.excuseAll();
    return cluster.snapshotEtcd();
  },

  async "a replica on a copy of etcd, which the controller drains"(stage) {
    const { cluster, replica, observer, bystanders } = stage;
    observer.distrusted.add(replica);
    // No other replica can resume a watch from the copy's history.
    bystanders.excuseAll();
    const rejoin = await cluster.diverge(replica);
    await untilDrained(stage, [replica]);
    return async () => {
      await rejoin();
      observer.distrusted.delete(replica);
    };
  },

  async "a webhook that one replica cannot reach"(stage) {
    const { cluster, replica, webhooks, bystanders } = stage;
    bystanders.excuse([replica]);
    const stopWriting = writeThrough(cluster.replicas);
    const repair = await webhooks.cutOff([replica]);
    await untilDrained(stage, [replica]);
    return async () => {
      await repair();
      await untilDrained(stage, []);
      await stopWriting();
    };
  },

  "a webhook that is down for every replica": ({ cluster, webhooks }) =>
    withNoDrain(cluster.replicas, cluster, () => webhooks.cutOff(cluster.replicas)),

  "a webhook that fails on the only replica that gets writes": ({ cluster, replica, webhooks }) =>
    withNoDrain([replica], cluster, () => webhooks.cutOff([replica])),

  "a webhook that refuses on purpose": ({ cluster, webhooks }) =>
    withNoDrain(cluster.replicas, cluster, async () => {
      webhooks.refusesWith = 503;
      return async () => (webhooks.refusesWith = undefined);
    }),

  "a rolling restart under a webhook": ({ cluster, bystanders }) =>
    withNoDrain(cluster.replicas, cluster, async () => {
      bystanders.excuseAll();
      for (const replica of cluster.replicas) await replica.restart();
      return nothing;
    }),

  async "a quiet cluster"({ churn }) {
    churn.isPaused = true;
    return nothing;
  },
};

/** One of these goes with each fault of the control plane. */
export const NODE_FAULTS: Readonly<Record<string, SoakFault>> = {
  none: async () => nothing,

  async "a new proxy whose only seed is dead"({ restarted }) {
    await restarted.proxy.process.stop();
    restarted.startProxy("--server=10.77.0.99");
    return nothing;
  },

  async "a balancer that is killed, and started again"({ restarted }) {
    await restarted.balancer.stop();
    await restarted.balancer.start();
    return nothing;
  },

  async "a flushed ruleset"({ steady, bystanders }) {
    bystanders.excuseAll();
    await steady.site.node.nft("flush ruleset");
    return nothing;
  },

  async "an ip6 table that another program owns"({ steady }) {
    const owner = steady.site.node.spawn(["nft", "--interactive"]);
    owner.child.stdin.write("delete table ip6 kubemoor_proxy; add table ip6 kubemoor_proxy { flags owner; }\n");
    return () => owner.stop();
  },

  async "a program that leaks its sockets"({ steady }) {
    // An apiserver answers plain HTTP with an error, and closes.
    const script = `setInterval(() => net.connect({ port: ${steady.balancer.port}, host: "127.0.0.1", allowHalfOpen: true })
      .on("error", () => {}).resume().write("GET / HTTP/1.0\\r\\n\\r\\n"), ${10_000 / MAX_CONNECTIONS})`;
    const leaker = steady.site.node.spawn([process.execPath, "--eval", script]);
    return () => leaker.stop();
  },
};

async function strike({ bystanders }: Stage, replicas: readonly Apiserver[], fault: Fault): Promise<Repair> {
  // A bad certificate must end no connection.
  if (fault !== "untrusted certificate") bystanders.excuse(replicas);
  const repairs = await Promise.all(replicas.map((replica) => replica.inflict(fault)));
  return () => Promise.all(repairs.map((repair) => repair()));
}

/** It is read through a replica that the round has not struck. */
function untilDrained(stage: Stage, wanted: readonly Apiserver[]): Promise<unknown> {
  const look = async (): Promise<boolean> => {
    const { body } = await another(stage).request(
      "/apis/kubemoor.io/v1/apiserverreplicas?fieldSelector=spec.drained=true",
    );
    const { items } = JSON.parse(body) as { items: { spec: { address: string } }[] };
    return String(items.map(({ spec }) => spec.address)) === String(wanted.map(({ address }) => address));
  };
  return waitFor(
    `the controller to have drained ${wanted.map(({ name }) => name).join() || "nobody"}`,
    look,
    CONTAINED_TIMEOUT_MS,
  );
}

/** Guarded writes go through `writers` meanwhile. The repair rejects if the controller has drained anybody. */
async function withNoDrain(
  writers: readonly Apiserver[],
  cluster: Stage["cluster"],
  inflict: () => Promise<Repair>,
): Promise<Repair> {
  const drains = async (): Promise<string[]> =>
    (await cluster.kubectl(["get", "events", "--field-selector=reason=Drained", "-o", "name"])).split("\n");
  const before = await drains();
  const stopWriting = writeThrough(writers);
  const repair = await inflict();
  return async () => {
    await repair();
    await stopWriting();
    const added = (await drains()).filter((name) => !before.includes(name));
    if (added.length > 0) throw new Error(`the controller has drained a replica for this: ${added.join()}`);
  };
}

function another({ cluster, replica }: Stage): Apiserver {
  return cluster.replicas.find((each) => each !== replica) ?? replica;
}

/** An open watch is not authorised or admitted again. */
async function breakWatches({ steady, restarted, bystanders }: Stage): Promise<void> {
  bystanders.excuseAll();
  await sleep(POLICY_DELAY_MS);
  for (const { site } of [steady, restarted]) await site.node.run(["ss", "--kill", "--tcp", "dport = :6443"]);
}
