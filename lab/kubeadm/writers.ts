// Three programs on client-go, which write and read ten times a second: on a worker, in a pod there, and outside the cluster.
import { copyFileSync } from "node:fs";
import { parse, stringify } from "yaml";
import type { Host } from "../network/host.js";
import { BUSYBOX } from "../nodes/images.js";
import { type ClientEvent, type Experience, monotonicMs, summarise } from "../peers/go-client-events.js";
import { waitFor } from "../wait.js";
import type { KubeadmCluster } from "./cluster.js";
import { LOAD_BALANCER } from "./node-files.js";
import type { SystemdNode } from "./systemd-node.js";

export const PLACES = ["worker", "pod", "outside"] as const;
export type Place = (typeof PLACES)[number];

/** Each has four writers, as a controller has workers. */
export const WRITERS_IN_A_PLACE = 4;
const POD_DIR = "/var/lib/writer";
/** A write that etcd's leader has lost fails after 7 s, and a report must not miss it. */
const ANSWER_TIMEOUT_MS = 120_000;

const flagsOf = (place: Place): string[] =>
  Object.entries({
    name: place,
    watch: place,
    writers: WRITERS_IN_A_PLACE,
    read: `/api/v1/namespaces/default/configmaps/kube-root-ca.crt`,
  }).map(([flag, value]) => `--${flag}=${value}`);

export class Writers {
  private readonly outputs = new Map<Place, () => string>();
  private readonly stops: (() => Promise<unknown>)[] = [];
  private since = 0;

  private constructor(private readonly cluster: KubeadmCluster) {}

  /** The worker's program goes where its kubelet goes, and the one on `outside` to the cluster's first address. */
  static async start(cluster: KubeadmCluster, worker: SystemdNode, outside: Host): Promise<Writers> {
    const writers = new Writers(cluster);
    const { server } = parse(worker.read("/etc/kubernetes/kubelet.conf")).clusters[0].cluster;
    writers.startOn("worker", worker.host, server.replace(LOAD_BALANCER.name, LOAD_BALANCER.ip));
    writers.startOn("outside", outside, `https://${LOAD_BALANCER.ip}:${LOAD_BALANCER.port}`);
    await writers.startPod(worker);
    await writers.report();
    return writers;
  }

  /** Gives what each has been through since the last report. It waits until each has written again. */
  async report(): Promise<Record<Place, Experience>> {
    const askedAt = monotonicMs();
    const hasWritten = (place: Place): boolean =>
      this.eventsOf(place).some(({ kind, error, startedAt = 0 }) => kind === "write" && !error && startedAt > askedAt);
    for (const place of PLACES)
      await waitFor(`a write by the ${place}'s client`, () => hasWritten(place), ANSWER_TIMEOUT_MS);
    const until = monotonicMs();
    const entries = PLACES.map((place) => [place, summarise(this.eventsOf(place), this.since, until)]);
    this.since = until;
    return Object.fromEntries(entries);
  }

  async stop(): Promise<void> {
    await Promise.all(this.stops.map((stop) => stop()));
  }

  /** The lines are in the order of their times, so those before the last report need no parsing. */
  private eventsOf(place: Place): ClientEvent[] {
    const events: ClientEvent[] = [];
    for (const line of (this.outputs.get(place)?.() ?? "").split("\n").slice(0, -1).reverse()) {
      events.push(JSON.parse(line));
      if ((events.at(-1)?.at ?? 0) < this.since) break;
    }
    return events.reverse();
  }

  private startOn(place: Place, host: Host, server: string): void {
    const config = parse(this.cluster.control.read("/etc/kubernetes/admin.conf"));
    Object.assign(config.clusters[0].cluster, { server, "tls-server-name": "kubernetes" });
    const kubeconfig = this.cluster.writeFile(`${place}.conf`, stringify(config));
    const running = host.spawn([process.env.GO_CLIENT ?? "", `--kubeconfig=${kubeconfig}`, ...flagsOf(place)]);
    this.outputs.set(place, () => running.stdout);
    this.stops.push(() => running.stop());
  }

  private async startPod(worker: SystemdNode): Promise<void> {
    const { cluster } = this;
    const program = cluster.writeFile("go-client", "");
    copyFileSync(process.env.GO_CLIENT ?? "", program);
    await worker.run(`rm -rf ${POD_DIR}; install -D ${program} ${POD_DIR}/go-client; touch ${POD_DIR}/events`);
    await cluster.kubectl("create role pod-writer --verb='*' --resource=configmaps");
    await cluster.kubectl("create rolebinding pod-writer --role=pod-writer --serviceaccount=default:default");
    const container = {
      name: "writer",
      image: BUSYBOX,
      command: ["sh", "-c", `exec /client/go-client ${flagsOf("pod").join(" ")} >> /client/events`],
      volumeMounts: [{ name: "client", mountPath: "/client" }],
    };
    const spec = {
      nodeName: worker.name,
      containers: [container],
      volumes: [{ name: "client", hostPath: { path: POD_DIR } }],
    };
    await cluster.kubectl(
      "create -f -",
      JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name: "pod-writer" }, spec }),
    );
    this.outputs.set("pod", () => worker.read(`${POD_DIR}/events`));
    this.stops.push(() => cluster.kubectl("delete --now pod/pod-writer role/pod-writer rolebinding/pod-writer"));
  }
}
