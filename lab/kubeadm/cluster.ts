// A cluster that the real `kubeadm init` and `kubeadm join` make, on nodes under systemd.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { mapConcurrently } from "../../src/base/collections.js";
import type { Host } from "../network/host.js";
import { Network } from "../network/network.js";
import { busyboxImage, pack } from "../nodes/images.js";
import { KUBELET_SETTINGS } from "../nodes/machine.js";
import { type Peer, startPeer } from "../peers/load-balancers.js";
import { ETCD_IMAGE_TAG, etcdImage, kubernetesImage, LOAD_BALANCER, VERSIONS } from "./node-files.js";
import { SystemdNode } from "./systemd-node.js";

export const OLD_ENDPOINT = `${LOAD_BALANCER.name}:${LOAD_BALANCER.port}`;
/** The load balancer knows the addresses of this many control-plane nodes. */
const CONTROL_PLANE_SLOTS = 4;
/** The members share one disk, so they do not wait for it. */
const STACKED_ETCD = { imageTag: ETCD_IMAGE_TAG, extraArgs: [{ name: "unsafe-no-fsync", value: "true" }] };

/** What `kubeadm init` prints for the nodes that join. */
export interface JoinSecrets {
  readonly TOKEN: string;
  readonly HASH: string;
  readonly KEY: string;
}

export interface KubeadmOptions {
  readonly withArchive?: boolean;
  /** An external etcd is one member on the hub. Stacked is kubeadm's default: a static pod on each control-plane node. */
  readonly etcd?: "external" | "stacked";
}

export class KubeadmCluster {
  readonly nodes = new Map<string, SystemdNode>();
  secrets!: JoinSecrets;
  /** `startBehindLoadBalancer` puts these names in the apiservers' certificates. */
  certSANs: readonly string[] = [];
  private loadBalancer: Peer | undefined;

  private constructor(
    readonly network: Network,
    readonly loadBalancerHost: Host,
    private readonly images: readonly string[],
    /** It is the path of kubemoor's archive, on the hub and on every node. Without it, nodes have no kubemoor. */
    readonly archive: string | undefined,
    private readonly externalEtcd: string | undefined,
  ) {}

  /** It has no node yet. */
  static async create({ withArchive = true, etcd = "external" }: KubeadmOptions = {}): Promise<KubeadmCluster> {
    const network = await Network.create();
    const { hub } = network;
    const externalEtcd = etcd === "external" ? startExternalEtcd(network) : undefined;
    // The hub routes between the nodes' pods, as a CNI plugin would.
    await hub.sysctl("net/ipv4/ip_forward", "1");
    const [archive, ...images] = await Promise.all([
      withArchive ? pack(network, "archive") : undefined,
      busyboxImage(network),
      kubernetesImage(network),
      ...(externalEtcd ? [] : [etcdImage(network)]),
    ]);
    return new KubeadmCluster(network, await network.addHost("lb", 5), images, archive, externalEtcd);
  }

  node(name: string): SystemdNode {
    const found = this.nodes.get(name);
    if (!found) throw new Error(`there is no node ${name}`);
    return found;
  }

  /** Boots a machine that has kubemoor's archive unpacked. cp-N is at 10.77.0.1N, and worker-N at 10.77.0.2N. */
  async addNode(name: `${"cp" | "worker"}-${number}`): Promise<SystemdNode> {
    const number = (name.startsWith("cp") ? 10 : 20) + Number(name.split("-")[1]);
    const host = await this.network.addHost(name, number);
    await this.network.hub.ip(`route add 10.244.${number}.0/24 via ${host.ipv4}`);
    const node = new SystemdNode(this.network, host, number);
    this.nodes.set(name, node);
    await node.boot();
    for (const image of this.images) await node.importImage(image);
    if (this.archive) await node.run(`tar -xf ${this.archive} -C /opt && ln -s /opt/kubemoor/kubemoor /usr/local/bin/`);
    return node;
  }

  async removeNode(name: string): Promise<void> {
    await this.node(name).cutPower();
    await this.network.unplug(this.node(name).host);
    this.nodes.delete(name);
  }

  /** Gives the text of kubeadm's config file, with `fields` added to the ClusterConfiguration. */
  configuration(fields: object): string {
    const documents = [
      {
        apiVersion: "kubeadm.k8s.io/v1beta4",
        kind: "ClusterConfiguration",
        kubernetesVersion: VERSIONS.first,
        etcd: this.externalEtcd ? { external: { endpoints: [this.externalEtcd] } } : { local: STACKED_ETCD },
        networking: { podSubnet: "10.244.0.0/16", serviceSubnet: "10.96.0.0/16" },
        dns: { disabled: true },
        ...fields,
      },
      // A short period brings a new CA to the pods' volumes soon.
      {
        apiVersion: "kubelet.config.k8s.io/v1beta1",
        kind: "KubeletConfiguration",
        ...KUBELET_SETTINGS,
        syncFrequency: "10s",
      },
      // Any other value would have kube-proxy resize the real machine's conntrack table.
      { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration", conntrack: { maxPerCore: 0 } },
    ];
    return documents.map((each) => stringify(each)).join("---\n");
  }

  /** Runs `command`, which reads kubeadm.yaml, and keeps the secrets that it prints. */
  async init(
    node: SystemdNode,
    fields: object,
    command: string = "kubeadm init --config kubeadm.yaml --upload-certs",
  ): Promise<void> {
    await node.write("/root/kubeadm.yaml", this.configuration(fields));
    this.secrets = joinSecretsIn(await node.run(command));
    await copyAdminConf(node);
  }

  /** Makes a cluster as it is before an adoption. The first name is the node that runs `kubeadm init`. */
  async startBehindLoadBalancer(...names: Parameters<KubeadmCluster["addNode"]>[0][]): Promise<void> {
    const [[first, ...others]] = await Promise.all([
      Promise.all(names.map((name) => this.addNode(name))),
      this.startLoadBalancer(),
    ]);
    await this.init(first as SystemdNode, {
      controlPlaneEndpoint: OLD_ENDPOINT,
      apiServer: { certSANs: this.certSANs },
    });
    const { TOKEN, HASH, KEY } = this.secrets;
    const command = `kubeadm join ${OLD_ENDPOINT} --token ${TOKEN} --discovery-token-ca-cert-hash ${HASH}`;
    // etcd takes one new member at a time.
    await mapConcurrently(others, this.externalEtcd ? others.length : 1, async (node) => {
      if (!node.name.startsWith("cp")) return node.run(command);
      await node.run(`${command} --control-plane --certificate-key ${KEY}`);
      return copyAdminConf(node);
    });
    await this.kubectl("wait nodes --all --for=condition=Ready --timeout=120s");
    await this.kubectl("rollout status -n kube-system daemonset/kube-proxy --timeout=120s");
  }

  /** The oldest control-plane node. */
  get control(): SystemdNode {
    return this.node([...this.nodes.keys()].sort()[0] ?? "");
  }

  /** `args` are read by a shell. */
  kubectl(args: string, input?: string): Promise<string> {
    return this.control.run(`kubectl --kubeconfig=/etc/kubernetes/admin.conf ${args}`, { input: input ?? "" });
  }

  async startLoadBalancer(): Promise<void> {
    this.loadBalancer = await startPeer("HAProxy, tuned", this.loadBalancerHost, {
      address: `${LOAD_BALANCER.ip}:${LOAD_BALANCER.port}`,
      servers: Array.from({ length: CONTROL_PLANE_SLOTS }, (_, index) => `10.77.0.${11 + index}:6443`),
      writeFile: (name, content) => this.writeFile(name, content),
    });
  }

  async stopLoadBalancer(): Promise<void> {
    await this.loadBalancer?.process.stop();
  }

  /** Writes a file that the hub and every node can read, and returns its path. */
  writeFile(name: string, content: string): string {
    mkdirSync(join(this.network.dir, "files"), { recursive: true });
    const path = join(this.network.dir, "files", name);
    writeFileSync(path, content);
    return path;
  }

  async close(): Promise<void> {
    await Promise.all([...this.nodes.values()].map((node) => node.cutPower()));
    await this.network.close();
  }
}

/** Returns its URL. */
function startExternalEtcd({ hub, dir }: Network): string {
  const url = `http://${hub.ipv4}:2379`;
  hub.spawn([
    "etcd",
    `--data-dir=${join(dir, "etcd")}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
  ]);
  return url;
}

/** kubeadm tells its user to do this. */
export function copyAdminConf(node: SystemdNode): Promise<string> {
  return node.run("mkdir -p .kube && cp /etc/kubernetes/admin.conf .kube/config");
}

/** Reads what `kubeadm init`, `token create` and `upload-certs` print. */
export function joinSecretsIn(printed: string): JoinSecrets {
  const find = (pattern: RegExp): string => pattern.exec(printed)?.[1] ?? "";
  return { TOKEN: find(/--token (\S+)/), HASH: find(/-hash (\S+)/), KEY: find(/^([\da-f]{64})$/m) };
}
