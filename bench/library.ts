import { CoreV1Api, KubeConfig, makeInformer, type V1ConfigMap } from "@kubernetes/client-node";
import { Cluster } from "../lab/cluster/cluster.js";
import { installConsumer } from "../lab/setup/consumer.js";
import { sumMetric } from "../lab/network/http.js";
import { sleep, waitFor } from "../lab/wait.js";
import { audit, type Driver, libraryDriver, numbered, type Numbered, Workload } from "../lab/cluster/workload.js";
import { connect } from "../src/client/index.js";
import { KUBEMOOR, startPeerFor, TUNED } from "./contenders.js";
import { median, progress, type Report, spread } from "./report.js";

const OFFICIAL = "client-node 1.4, tuned HAProxy";
const EVENTS = 10_000;
/** Two slow cores make about 30 writes a second, with the rest of the workload beside them. */
const EVENTS_TIMEOUT_MS = 600_000;
/** This is long enough for HAProxy's health checks to notice. */
const FAULT_MS = 4500;
/** kubemoor's library writes the 10,000 events, because each write of the official client costs a TLS handshake. */
const WRITE_PAUSE_MS = { ours: 50, theirs: 400 };
const RUNS = 5;
const RUN_MS = 2000;
const READERS = 8;

export async function library(report: Report): Promise<void> {
  const lab = await Cluster.start();
  const haproxy = await startPeerFor(lab, lab.network.hub, TUNED);
  const kubeconfig = lab.kubeconfig({ server: lab.replicas[0]?.address ?? "" });
  const cluster = await connect({ kubeconfig });
  for (const name of ["ours", "theirs"]) await cluster.create("/api/v1/namespaces", { metadata: { name } });
  const stopped = new AbortController();
  const drivers = {
    ours: libraryDriver(cluster, "ours"),
    theirs: officialDriver(lab.kubeconfigThrough(haproxy.address), "theirs", stopped.signal),
  };

  progress("reads on a healthy cluster");
  const served = async (): Promise<number> => {
    const pages = await Promise.all(lab.replicas.map((replica) => replica.request("/metrics")));
    return pages.reduce((sum, { body }) => sum + sumMetric(body, "apiserver_request_total"), 0);
  };
  const rates = { ours: [] as number[], theirs: [] as number[] };
  let [asked, extra] = [0, 0];
  for (let run = 0; run < RUNS; run++) {
    const before = await served();
    const reads = await readFlatOut(drivers.ours);
    // The apiservers' own requests and HAProxy's checks count against us too.
    [asked, extra] = [asked + reads, extra + (await served()) - before - reads];
    rates.ours.push((1000 * reads) / RUN_MS);
    rates.theirs.push((1000 * (await readFlatOut(drivers.theirs))) / RUN_MS);
  }

  const project = installConsumer(lab.path("project"), 1);
  const timeOf = async (source: string): Promise<number[]> => {
    const timed = `const start = performance.now(); ${source}; console.log(performance.now() - start)`;
    const times = [];
    for (let run = 0; run < RUNS; run++)
      times.push(
        Number(
          await lab.network.hub.run([process.execPath, "--input-type=module", "-e", timed], {
            cwd: project,
            env: { KUBECONFIG: kubeconfig },
          }),
        ),
      );
    return times;
  };
  const imports = {
    ours: await timeOf('await import("kubemoor")'),
    theirs: await timeOf('await import("@kubernetes/client-node")'),
  };
  const connected = await timeOf('await (await (await import("kubemoor")).connect()).close()');
  report.table("The library on a healthy cluster", [
    ["", "READS A SECOND", "IMPORT, MS", "IMPORT AND CONNECT, MS"],
    [KUBEMOOR, spread(rates.ours, 0), spread(imports.ours, 0), spread(connected, 0)],
    [OFFICIAL, spread(rates.theirs, 0), spread(imports.theirs, 0), "-"],
  ]);
  report.atLeast("Library: reads a second, ratio to the official client", median(rates.ours) / median(rates.theirs), 2);
  report.atMost("Library: extra requests, percent", (100 * extra) / asked, 2);
  report.atMost(
    "Library: import time, ratio to the official client",
    median(imports.ours) / median(imports.theirs),
    0.25,
  );

  const workloads = {
    ours: new Workload(drivers.ours, WRITE_PAUSE_MS.ours),
    theirs: new Workload(drivers.theirs, WRITE_PAUSE_MS.theirs),
  };
  for (const fault of ["crash", "freeze", "unplug", "etcd partition"] as const) {
    for (const replica of lab.replicas) {
      const { confirmed, events } = workloads.ours.account;
      progress(`${fault} of ${replica.name}, after ${confirmed.size} writes and ${events.length} events`);
      // No client can read during an election, so the loss of etcd's leader is left to the failover part.
      await lab.etcd.moveLeaderOff(replica.etcd);
      const repair = await replica.inflict(fault);
      await sleep(FAULT_MS);
      await repair();
      await sleep(FAULT_MS);
    }
  }
  await waitFor(`${EVENTS} events`, () => workloads.ours.account.events.length >= EVENTS, EVENTS_TIMEOUT_MS);
  await Promise.all([workloads.ours.stop(), workloads.theirs.stop()]);
  await sleep(FAULT_MS);

  const rows = [
    [
      "",
      "READS",
      "FAILED",
      "SLOWEST, MS",
      "WRITES",
      "FAILED OR UNKNOWN",
      "APPLIED TWICE",
      "EVENTS",
      "LOST",
      "REPEATED",
      "REORDERED",
    ],
  ];
  for (const side of ["ours", "theirs"] as const) {
    const { account } = workloads[side];
    const { items } = await cluster.list<Numbered>(`/api/v1/namespaces/${side}/configmaps`);
    const { appliedTwice, missing, lost, repeated, reordered } = audit(
      account,
      items.map(({ data }) => Number(data?.serial)),
    );
    const { reads, failedReads, slowestReadMs, confirmed, failedWrites, events } = account;
    const counts = [
      reads,
      failedReads,
      slowestReadMs,
      confirmed.size + failedWrites.size,
      failedWrites.size,
      appliedTwice,
      events.length,
      lost,
      repeated,
      reordered,
    ];
    rows.push([side === "ours" ? KUBEMOOR : OFFICIAL, ...counts.map((count) => count.toFixed(0))]);
    if (side === "theirs") continue;
    report.atMost("Library: failed reads", failedReads, 0);
    report.atMost("Library: slowest read, ms", slowestReadMs, 500);
    report.atMost("Library: events lost, repeated or reordered", lost + repeated + reordered, 0);
    report.atMost("Library: writes applied twice, or confirmed and missing", appliedTwice + missing, 0);
  }
  report.table("Each replica in turn crashed, frozen, unplugged and partitioned from etcd", rows);
  stopped.abort();
  await cluster.close();
  await lab.close();
}

async function readFlatOut(driver: Driver): Promise<number> {
  const end = performance.now() + RUN_MS;
  let reads = 0;
  const reader = async (): Promise<void> => {
    for (; performance.now() < end; reads++) await driver.read();
  };
  await Promise.all(Array.from({ length: READERS }, reader));
  return reads;
}

/** Drives the official client as its manual says, with an informer that is started again after each error. */
function officialDriver(kubeconfig: string, namespace: string, stopped: AbortSignal): Driver {
  const config = new KubeConfig();
  config.loadFromFile(kubeconfig);
  const api = config.makeApiClient(CoreV1Api);
  return {
    read: () => api.readNamespace({ name: "default" }),
    write: (serial) => api.createNamespacedConfigMap({ namespace, body: numbered(serial) }),
    watch(onAdded) {
      const informer = makeInformer<V1ConfigMap>(config, `/api/v1/namespaces/${namespace}/configmaps`, () =>
        api.listNamespacedConfigMap({ namespace }),
      );
      const start = (): void => void (stopped.aborted || informer.start().catch(() => setTimeout(start, 500)));
      informer.on("add", ({ data, metadata }) => onAdded(Number(data?.serial), Number(metadata?.resourceVersion)));
      informer.on("error", () => setTimeout(start, 500));
      stopped.addEventListener("abort", () => void informer.stop());
      start();
    },
  };
}
