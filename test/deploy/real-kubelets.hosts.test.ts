// Runs the whole product. Each test starts from a healthy cluster with two workers, and repairs what it breaks.
import { rmSync } from "node:fs";
import { beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { Agent } from "../../lab/network/agent.js";
import { readFirstLine } from "../../lab/nodes/first-line.js";
import { BUSYBOX, IMAGE, pack } from "../../lab/nodes/images.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import type { LabProcess } from "../../lab/process.js";
import { LISTENER, POD_RANGE, startControlPlane, Worker } from "../../lab/nodes/system.js";
import { waitFor } from "../../lab/wait.js";
import type { NodeObject } from "../../src/api/objects.js";
import type { Cache, Cluster as Api } from "../../src/client/index.js";
import { canRunContainers, kubemoor, useCluster } from "../support/lab.js";

/** A pod on a busy machine can take a minute to start, or to start again after a reboot. */
const SLOWLY = { timeout: 90_000, interval: 200 };
/** The set-up builds an image, joins two workers, and waits for three rollouts in turn. */
const SET_UP_TIMEOUT_MS = 400_000;
/** One test inflicts nine faults, and waits for the repair of each. */
const NINE_FAULTS_TIMEOUT_MS = 400_000;
/** This allows two rounds of the slowest Lease holder, which tries again after a request that timed out. */
const RENEWAL_TIMEOUT_MS = 20_000;
const STATIC_POD = "/etc/kubernetes/manifests/kubemoor-balancer.yaml";

describe.runIf(canRunContainers && process.env.RELEASE_INPUTS_AMD64)(
  "a kubeadm cluster with no load balancer and no kube-proxy",
  () => {
    const lab = useCluster({ certificateNames: ["127.0.0.1"] });
    let [api, nodes] = [undefined as unknown as Api, undefined as unknown as Cache<NodeObject>];
    let workers: Worker[] = [];
    let controlPlane: LabProcess[] = [];
    let agents: Agent[] = [];
    const services: Record<string, { host: string; port: number }> = {};
    /** This gains an entry whenever a Node that had been Ready reports anything else. */
    const lapses: string[] = [];

    const kubectl = (line: string, input?: string) => lab.cluster.kubectl(line.split(" "), input);
    const lease = async (path: string) =>
      (
        await api.get<{ spec: Record<string, string> }>(
          `/apis/coordination.k8s.io/v1/namespaces/${path.replace("/", "/leases/")}`,
        )
      ).spec;
    const LEADERS = ["kube-controller-manager", "kube-scheduler", "kubemoor-controller"].map(
      (name) => `kube-system/${name}`,
    );
    const areRenewed = async (time: number, paths: string[]) =>
      (await Promise.all(paths.map(lease))).every(({ renewTime }) => Date.parse(renewTime!) > time);
    const renewedAfter = (time: number, paths: string[]) =>
      expect.poll(() => areRenewed(time, paths), { timeout: RENEWAL_TIMEOUT_MS, interval: 200 }).toBe(true);
    const nodeLeases = () => workers.map(({ name }) => `kube-node-lease/${name}`);
    const webPodOn = async ({ name }: Worker) =>
      (await kubectl(`get pods -l app=web --field-selector spec.nodeName=${name} -o name`)).replace("pod/", "").trim();
    const checks = async (worker: Worker) => {
      const run = worker.kubemoor("check", "-o", "json");
      await run.exited;
      return JSON.parse(run.stdout).checks.filter(({ state }: { state: string }) => state !== "ok");
    };

    async function joinWorkers() {
      const seed = lab.cluster.replicas[0]!.address;
      // With no --server, the pods have only their node's balancer to start from.
      const flags = ["--image", IMAGE, "--cluster-cidr", POD_RANGE, "--allowed-subnets", "10.77.0.0/24"];
      await kubectl("apply -f -", await lab.hub.run([...KUBEMOOR, "manifests", ...flags]));
      await Promise.all(
        workers.map(async (worker) => {
          await worker.startBalancer();
          await worker.join();
          await worker
            .kubemoor(
              "node-ip",
              "--server",
              seed,
              "--publish",
              "--wait",
              "--kubeconfig",
              "/etc/kubernetes/kubelet.conf",
            )
            .output();
        }),
      );
    }

    async function deployWeb() {
      const labels = { app: "web" };
      const container = {
        name: "web",
        image: BUSYBOX,
        command: ["sh", "-c", "echo serving; exec busybox nc -ll -p 8080 -e hostname"],
        readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 },
      };
      const apart = [
        {
          maxSkew: 1,
          topologyKey: "kubernetes.io/hostname",
          whenUnsatisfiable: "DoNotSchedule",
          labelSelector: { matchLabels: labels },
        },
      ];
      const template = { metadata: { labels }, spec: { containers: [container], topologySpreadConstraints: apart } };
      await api.create("/apis/apps/v1/namespaces/default/deployments", {
        metadata: { name: "web" },
        spec: { replicas: 2, selector: { matchLabels: labels }, template },
      });
      for (const [name, annotations] of Object.entries({
        any: {},
        near: { "kubemoor.io/topology-keys": "kubernetes.io/hostname, *" },
      })) {
        const spec = { selector: labels, ports: [{ port: 80, targetPort: 8080 }], clusterIP: "" };
        services[name] = {
          host: (await api.create("/api/v1/namespaces/default/services", { metadata: { name, annotations }, spec }))
            .spec.clusterIP,
          port: 80,
        };
      }
    }

    /** Resolves once the cluster has recovered from whatever came before: every Lease is renewed and every pod serves. */
    async function untilSettled() {
      const until = (what: string, holds: () => Promise<boolean>) => waitFor(what, holds, SLOWLY.timeout);
      const now = Date.now();
      await until("every Lease to be renewed", () => areRenewed(now, [...nodeLeases(), ...LEADERS]));
      await kubectl("wait nodes --all --for=condition=Ready --timeout=60s");
      for (const workload of ["daemonset/kubemoor-proxy", "deployment/kubemoor-controller"])
        await kubectl(`rollout status -n kube-system ${workload} --timeout=60s`);
      await kubectl("rollout status deployment/web --timeout=60s");
      for (const [index, worker] of workers.entries()) {
        await until(`both pods to answer on ${worker.name}`, async () => {
          const pods = (await Promise.all(workers.map(webPodOn))).sort();
          return String(await agents[index]!.probe(services.any!)) === String(pods);
        });
        await until(`the balancer of ${worker.name} to see three healthy replicas`, async () => {
          const { balancer } = JSON.parse(await worker.kubemoor("status", "balancer", "-o", "json").output());
          return balancer.replicas.filter(({ state }: { state: string }) => state === "healthy").length === 3;
        });
      }
    }

    beforeAll(async () => {
      const { cluster } = lab;
      const [image, archive] = await Promise.all([pack(cluster.network, "image"), pack(cluster.network, "archive")]);
      const packed = { image, archive };
      api = await cluster.connect();
      controlPlane = await startControlPlane(cluster);
      workers = [await Worker.create(cluster, 1, packed), await Worker.create(cluster, 2, packed)];
      agents = workers.map(({ machine }) => new Agent(machine.host));
      const wasReady = new Set<unknown>();
      nodes = api.cache<NodeObject>("/api/v1/nodes", {
        onChange({ object: { metadata, status } }) {
          const ready = status?.conditions?.find(({ type }) => type === "Ready")?.status;
          if (ready === "True") wasReady.add(metadata.name);
          else if (wasReady.has(metadata.name)) lapses.push(`${metadata.name} ${ready}`);
        },
      });
      await joinWorkers();
      await deployWeb();
      await untilSettled();
      // A kubelet that has just started may itself say that it is not ready yet.
      expect(lapses.filter((lapse) => lapse.endsWith("Unknown"))).toEqual([]);
    }, SET_UP_TIMEOUT_MS);

    beforeEach(async () => {
      await untilSettled();
      lapses.length = 0;
    });

    test("nodes join through their balancers, and kubemoor's own pods initialise them", async () => {
      await expect
        .poll(
          () =>
            nodes
              .list()
              .map(({ spec, status }) => [spec?.taints, status?.addresses?.[0]?.address])
              .sort(),
          SLOWLY,
        )
        .toEqual(workers.map(({ machine }) => [undefined, machine.host.ipv4]));
      for (const workload of ["daemonset/kubemoor-proxy", "deployment/kubemoor-controller"])
        await kubectl(`rollout status -n kube-system ${workload} --timeout=60s`);
      await kubectl("wait controlplane/cluster --for=condition=APIsAgree --timeout=30s");
      for (const worker of workers) expect(await checks(worker)).toEqual([]);
      expect(await kubectl("exec -n kube-system daemonset/kubemoor-proxy -- kubemoor status proxy")).toContain(
        "synced",
      );
    });

    test("a Deployment serves through its Services, with topology, and logs and exec work", async () => {
      await kubectl("rollout status deployment/web --timeout=60s");
      const pods = await Promise.all(workers.map(webPodOn));
      for (const [index, agent] of agents.entries()) {
        await expect.poll(() => agent.probe(services.any!), SLOWLY).toEqual(pods.toSorted());
        await expect.poll(() => agent.probe(services.near!), SLOWLY).toEqual([pods[index]]);
      }
      const pod = pods[0]!;
      expect(await kubectl(`logs ${pod}`)).toBe("serving\n");
      const dial = readFirstLine(services.near!.host, 80);
      expect(await lab.cluster.kubectl(["exec", pod, "--", "sh", "-c", dial])).toBe(`${pod}\n`);
      const explained = await kubemoor(workers[0]!.machine.host, [
        "explain",
        "near",
        "--kubeconfig",
        lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address }),
      ]);
      expect(explained.stdout).toMatch(/kubernetes.io\/hostname is the first.*The kernel agrees/s);
    });

    test("a restart of the balancer refuses no connection, and nodes survive a restart of the kubelet", async () => {
      const [worker, agent] = [workers[0]!, agents[0]!];
      for (const signal of ["TERM", "KILL"] as const) {
        const starts = () => worker.balancer.stderr.match(/listening on/g)?.length ?? 0;
        const before = starts();
        await worker.signalBalancer(signal);
        // A TLS server says nothing first, so a connection that is accepted ends in silence.
        do expect(await agent.probe({ host: "127.0.0.1", port: 7445, silenceMs: 20 }, 1)).not.toEqual(["reject"]);
        while (starts() === before);
      }
      for (const each of workers) await each.kubelet.stop().then(() => each.startKubelet());
      await renewedAfter(Date.now(), nodeLeases());
      await kubectl("wait nodes --all --for=condition=Ready --timeout=30s");
      // A kubelet that has just started may itself say that it is not ready yet.
      expect(lapses.filter((lapse) => lapse.endsWith("Unknown"))).toEqual([]);
    });

    test(
      "each apiserver is unplugged, frozen and restarted, and nothing notices",
      { timeout: NINE_FAULTS_TIMEOUT_MS },
      async () => {
        await expect.poll(() => agents[0]!.probe(services.any!), SLOWLY).toHaveLength(2);
        const holders = () => Promise.all(LEADERS.map(async (path) => (await lease(path)).holderIdentity));
        const before = await holders();
        const stops = await Promise.all(
          agents.map((agent) => agent.load({ ...services.any!, silenceMs: 5000 }, 1, 200)),
        );
        for (const replica of lab.cluster.replicas) {
          for (const fault of ["unplug", "freeze", "crash"] as const) {
            const repair = await lab.inflict(replica, fault);
            await renewedAfter(Date.now(), [...nodeLeases(), ...LEADERS]);
            await repair();
          }
        }
        const pods = (await Promise.all(workers.map(webPodOn))).sort();
        for (const stop of stops) expect(Object.keys(await stop()).sort()).toEqual(pods);
        expect(await holders()).toEqual(before);
        expect(controlPlane.map(({ running }) => running)).toEqual([true, true]);
        expect(
          await kubectl("logs -n kube-system -l app.kubernetes.io/name=kubemoor-controller --tail=-1"),
        ).not.toContain("no longer leading");
        expect(lapses).toEqual([]);
      },
    );

    test("a node is rebooted while its only seed is dead, and serves again", async () => {
      const [steady, rebooted] = workers as [Worker, Worker];
      const stop = await agents[0]!.load({ ...services.near!, silenceMs: 5000 }, 1, 200);
      const [steadyPod, ownPod] = await Promise.all(workers.map(webPodOn));
      await lab.inflict(lab.cluster.replicas[0]!, "unplug");
      await rebooted.reboot();
      await renewedAfter(Date.now(), nodeLeases());
      await expect.poll(() => agents[1]!.probe({ ...services.near!, silenceMs: 300 }), SLOWLY).toEqual([ownPod]);
      await expect.poll(() => agents[0]!.probe({ ...services.any!, silenceMs: 300 }), SLOWLY).toHaveLength(2);
      expect(Object.keys(await stop())).toEqual([steadyPod]);
      expect(lapses.filter((lapse) => lapse.endsWith("Unknown") || lapse.startsWith(steady.name))).toEqual([]);
    });

    test("the balancer also runs as a static pod, and starts with a replica dead", async () => {
      const worker = workers[0]!;
      const { machine } = worker;
      await worker.stopBalancer();
      onTestFinished(async () => {
        rmSync(machine.pathOf(STATIC_POD), { force: true });
        const isFree = async () => (await machine.host.run(["ss", "-Hltn", `src ${LISTENER}`])) === "";
        await waitFor("the static pod to release the listener", isFree);
        await worker.startBalancer();
      });
      await lab.inflict(lab.cluster.replicas[0]!, "unplug");
      const pod = await worker
        .kubemoor("manifests", "balancer-pod", "--server", lab.cluster.servers, "--image", IMAGE)
        .output();
      machine.write(STATIC_POD, pod);
      await worker.kubelet.stop();
      worker.startKubelet();
      await renewedAfter(Date.now(), nodeLeases());
      await expect
        .poll(() => worker.kubemoor("status", "balancer").output().catch(String), SLOWLY)
        .toMatch(/2 of 3 replicas healthy/);
    });
  },
);
