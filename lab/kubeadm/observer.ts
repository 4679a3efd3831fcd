// Watches a cluster through an operator's changes: its Nodes, a Service, and the API as a node and a pod see it.
import { copyFileSync } from "node:fs";
import { parse, stringify } from "yaml";
import type { NodeObject } from "../../src/api/objects.js";
import { type Cluster as Api, connect } from "../../src/client/index.js";
import { Agent } from "../network/agent.js";
import { BUSYBOX } from "../nodes/images.js";
import { monotonicMs, summarise } from "../peers/go-client-events.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";
import type { KubeadmCluster } from "./cluster.js";
import { KUBERNETES_IMAGE } from "./node-files.js";
import type { SystemdNode } from "./systemd-node.js";

const WEB = { host: "10.96.0.80", port: 80, silenceMs: 5000 };
const GO_CLIENT_DIR = "/var/lib/go-client";

/** It prints the time of each read that succeeds. A new kubectl reads its configuration anew, and so follows every change. */
const readForever = (flags: string): string =>
  `while :; do timeout 5 kubectl ${flags} get --raw /api > /dev/null && date +%s; sleep 1; done`;

export interface Disruption {
  /** It has an entry for each time that a Node which had been Ready said anything else. */
  readonly notReady: readonly string[];
  /** It counts the connections to the Service that got no answer, by what they got. */
  readonly failedConnections: Readonly<Record<string, number>>;
  /** These are the longest times between two reads of the API, in seconds. Reads are about a second apart. */
  readonly nodeGap: number;
  readonly podGap: number;
  /** These are of client-go, in a pod. The gap is the longest time in which no write succeeded, in seconds. */
  readonly writeGap: number;
  readonly failedWrites: number;
}

export class Observer {
  private readonly notReady: string[] = [];
  private readonly resetNodes = new Set<string | undefined>();
  private readonly agent: Agent;
  private api!: Api;
  private nodeClient!: LabProcess;
  private stopLoad!: () => Promise<Record<string, number>>;
  private since = 0;
  private writesSince = Infinity;

  private constructor(
    private readonly cluster: KubeadmCluster,
    private readonly node: SystemdNode,
  ) {
    this.agent = new Agent(node.host);
  }

  /** The clients and the Service's pod run on `node`, which must stay up. */
  static async start(cluster: KubeadmCluster, node: SystemdNode): Promise<Observer> {
    const observer = new Observer(cluster, node);
    await observer.watchNodes();
    await Promise.all([observer.startGoClient(), observer.startPods()]);
    observer.nodeClient = node.spawn(readForever("--kubeconfig=/etc/kubernetes/kubelet.conf"));
    await observer.report();
    return observer;
  }

  /** Gives what went wrong since the last report. */
  async report(): Promise<Disruption> {
    const [from, until] = [this.since, Math.floor(Date.now() / 1000)];
    const longestGap = async (who: string, output: () => Promise<string> | string): Promise<number> => {
      const times = await waitFor(`a read by the ${who}'s client`, async () => {
        const all = ((await output()).match(/\b\d{10}$/gm) ?? []).map(Number);
        return (all.at(-1) ?? 0) >= until ? all : undefined;
      });
      return Math.max(0, ...times.map((time, index) => (time > from ? time - (times[index - 1] ?? time) : 0)));
    };
    const nodeGap = await longestGap("node", () => this.nodeClient.stdout);
    const podGap = await longestGap("pod", () =>
      this.node.run("sleep 0.5; cat /var/log/pods/default_client_*/*/*.log"),
    );
    const { web: _, ...failedConnections } = (await this.stopLoad?.()) ?? {};
    this.stopLoad = await this.agent.load(WEB, 1, 200);
    this.since = until;
    return { notReady: this.notReady.splice(0), failedConnections, nodeGap, podGap, ...(await this.writes()) };
  }

  /** `kubeadm reset` stops the kubelet for good, so that Node turns NotReady unless it is deleted within the grace period. */
  expectReset({ name }: SystemdNode): void {
    this.resetNodes.add(name);
  }

  /** Takes the present CA and credentials from the control plane. */
  copyCredentials(): string {
    const config = parse(this.cluster.control.read("/etc/kubernetes/admin.conf"));
    const servers = [11, 12, 13, 14].map((number) => `10.77.0.${number}:6443`);
    Object.assign(config.clusters[0].cluster, {
      server: `https://${servers[0]}`,
      extensions: [{ name: "kubemoor.io/servers", extension: servers }],
    });
    return this.cluster.writeFile("observer.conf", stringify(config));
  }

  close(): Promise<void> {
    return this.api.close();
  }

  private async writes(): Promise<Pick<Disruption, "writeGap" | "failedWrites">> {
    const from = this.writesSince;
    const until = monotonicMs();
    const events = await waitFor("a write by client-go", () => {
      const lines = this.node.read(`${GO_CLIENT_DIR}/events`).match(/^\{.*"write".*\}$/gm) ?? [];
      const all = lines.map((line) => JSON.parse(line));
      return all.some(({ at, error }) => at > until && !error) ? all : undefined;
    });
    this.writesSince = until;
    const { writeGapMs, failedWrites } = summarise(events, Math.min(from, until), until);
    return { writeGap: Math.round(writeGapMs / 100) / 10, failedWrites: failedWrites.length };
  }

  private async startGoClient(): Promise<void> {
    const program = this.cluster.writeFile("go-client", "");
    copyFileSync(process.env.GO_CLIENT ?? "", program);
    await this.node.run(`install -D ${program} ${GO_CLIENT_DIR}/go-client`);
    await this.cluster.kubectl("create role writer --verb='*' --resource=configmaps");
    await this.cluster.kubectl("create rolebinding writer --role=writer --serviceaccount=default:default");
    // client-go reads its CA only at start, so it starts again every minute.
    const client = "/client/go-client --name=observer --watch=observer --writers=4 --read=/api";
    const container = {
      name: "writer",
      image: BUSYBOX,
      command: ["sh", "-c", `while :; do busybox timeout 60 ${client} >> /client/events; done`],
      volumeMounts: [{ name: "client", mountPath: "/client" }],
    };
    await this.api.create("/api/v1/namespaces/default/pods", {
      metadata: { name: "writer" },
      spec: {
        nodeName: this.node.name,
        containers: [container],
        volumes: [{ name: "client", hostPath: { path: GO_CLIENT_DIR } }],
      },
    });
  }

  private async watchNodes(): Promise<void> {
    this.api = await connect({ kubeconfig: this.copyCredentials() });
    const ready = new Set<string | undefined>();
    this.api.cache<NodeObject>("/api/v1/nodes", {
      onChange: ({ object: { metadata, status } }) => {
        if (this.resetNodes.has(metadata.name)) return;
        const condition = status?.conditions?.find(({ type }) => type === "Ready");
        if (condition?.status === "True") ready.add(metadata.name);
        else if (ready.delete(metadata.name)) this.notReady.push(`${metadata.name}: ${condition?.message}`);
      },
    });
  }

  private async startPods(): Promise<void> {
    const pod = (name: string, image: string, script: string): Promise<unknown> =>
      this.api.create("/api/v1/namespaces/default/pods", {
        metadata: { name, labels: { app: name } },
        spec: { nodeName: this.node.name, containers: [{ name, image, command: ["sh", "-c", script] }] },
      });
    // The server lets the client close, so that no port of its own lingers in TIME-WAIT.
    await pod("web", BUSYBOX, "exec busybox nc -ll -p 8080 -e sh -c 'hostname; read end'");
    await pod("client", KUBERNETES_IMAGE, readForever(""));
    await this.api.create("/api/v1/namespaces/default/services", {
      metadata: { name: "web" },
      spec: { clusterIP: WEB.host, selector: { app: "web" }, ports: [{ port: WEB.port, targetPort: 8080 }] },
    });
    await waitFor(
      "the Service to answer",
      async () => String(await this.agent.probe({ ...WEB, silenceMs: 300 })) === "web",
    );
  }
}
