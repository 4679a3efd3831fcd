import { CONTROL_PLANE_LABEL } from "../api/labels.js";
import type { Labels } from "../api/objects.js";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { CONTROLLER_NAME, NAMESPACE, PROXY_NAME } from "./rbac.js";

interface Workload {
  readonly image: string;
  /** The arguments are the daemon's flags. */
  readonly args: readonly string[];
  /** The kubelet's probes go here. It is on loopback, since a new node's pods have no address to be probed at. */
  readonly admin: Endpoint;
}

const NOBODY = 65532;
const STATE_DIR = "/var/lib/kubemoor";

const labelsOf = (name: string): object => ({
  "app.kubernetes.io/name": name,
  "app.kubernetes.io/part-of": "kubemoor",
});
const metadataOf = (name: string): object => ({ name, namespace: NAMESPACE, labels: labelsOf(name) });

function probe(path: string, { host, port }: Endpoint, periodSeconds: number, failureThreshold: number): object {
  return { httpGet: { host, port, path }, periodSeconds, failureThreshold, timeoutSeconds: 5 };
}

function securityContext(capabilities: readonly string[], more: object = {}): object {
  return {
    allowPrivilegeEscalation: false,
    readOnlyRootFilesystem: true,
    capabilities: { drop: ["ALL"], ...(capabilities.length > 0 && { add: capabilities }) },
    seccompProfile: { type: "RuntimeDefault" },
    ...more,
  };
}

/** A container has no `resources.limits`: being throttled or killed in a large cluster would take the node's networking with it. */
function container(name: string, { image, args }: Workload, cpu: string, memory: string): object {
  return { name, image, command: ["kubemoor", name], args, resources: { requests: { cpu, memory } } };
}

/** With these fields a pod can start before the pod network, DNS and the ClusterIP work. */
const BOOTSTRAP_POD_SPEC = {
  hostNetwork: true,
  dnsPolicy: "Default",
  enableServiceLinks: false,
  terminationGracePeriodSeconds: 5,
};

/** An emptyDir outlives the container and a reboot, so the replicas in the state file are still known when a seed is dead. */
const STATE_VOLUME = {
  volume: { name: "state", emptyDir: {} },
  mount: { name: "state", mountPath: STATE_DIR },
  flag: `--state-dir=${STATE_DIR}`,
};

export function proxyDaemonSet(workload: Workload, nodeSelector: Labels = {}): object {
  const args = [...workload.args, "--oom-score-adj=0"];
  const proxy = { ...workload, args: [...args, "--node-name=$(NODE_NAME)", STATE_VOLUME.flag] };
  const spec = {
    ...BOOTSTRAP_POD_SPEC,
    serviceAccountName: PROXY_NAME,
    priorityClassName: "system-node-critical",
    nodeSelector: { "kubernetes.io/os": "linux", ...nodeSelector },
    tolerations: [{ operator: "Exists" }],
    // Only a privileged container may write sysctls, so an init container does that and exits.
    initContainers: [
      {
        ...container("proxy", { ...workload, args: [...args, "--init-only"] }, "10m", "64Mi"),
        name: "sysctls",
        securityContext: { privileged: true, readOnlyRootFilesystem: true },
      },
    ],
    containers: [
      {
        ...container("proxy", proxy, "50m", "128Mi"),
        env: [{ name: "NODE_NAME", valueFrom: { fieldRef: { fieldPath: "spec.nodeName" } } }],
        securityContext: securityContext(["NET_ADMIN"], { runAsUser: 0 }),
        readinessProbe: probe("/readyz", workload.admin, 5, 1),
        // The liveness probe allows five minutes, since a restart would only begin a long first sync again.
        livenessProbe: probe("/livez", workload.admin, 30, 10),
        volumeMounts: [STATE_VOLUME.mount],
      },
    ],
    volumes: [STATE_VOLUME.volume],
  };
  const updateStrategy = { type: "RollingUpdate", rollingUpdate: { maxUnavailable: "10%" } };
  return appsObject("DaemonSet", PROXY_NAME, spec, { updateStrategy });
}

export const IDLE_CONTAINER = "idle";

/** With these containers, the proxy's pod becomes ready once kube-proxy's rules are on its node, and the proxy's are gone. */
export function proxyCleanupPod(image: string, kubeProxyMetrics: Endpoint | undefined): object {
  const env = kubeProxyMetrics && [{ name: "KUBEMOOR_AFTER_KUBE_PROXY", value: formatEndpoint(kubeProxyMetrics) }];
  const cleanup = { name: "cleanup", image, command: ["kubemoor", "cleanup", "proxy"], env };
  // A DaemonSet's pod must keep running, and the image has no sleep.
  const idle = {
    name: IDLE_CONTAINER,
    image,
    command: ["node", "-e", "process.on('SIGTERM', process.exit); setInterval(() => {}, 1e6)"],
  };
  return {
    initContainers: [{ ...cleanup, securityContext: securityContext(["NET_ADMIN"], { runAsUser: 0 }) }],
    containers: [{ ...idle, securityContext: securityContext([]) }],
  };
}

export function controllerDeployment(workload: Workload): object {
  const tolerated = [
    CONTROL_PLANE_LABEL,
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.kubernetes.io/not-ready",
  ];
  const onControlPlane = { matchExpressions: [{ key: CONTROL_PLANE_LABEL, operator: "Exists" }] };
  const spec = {
    ...BOOTSTRAP_POD_SPEC,
    serviceAccountName: CONTROLLER_NAME,
    priorityClassName: "system-cluster-critical",
    nodeSelector: { "kubernetes.io/os": "linux" },
    tolerations: tolerated.map((key) => ({ key, operator: "Exists", effect: "NoSchedule" })),
    affinity: {
      nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference: onControlPlane }] },
      podAntiAffinity: {
        requiredDuringSchedulingIgnoredDuringExecution: [
          { topologyKey: "kubernetes.io/hostname", labelSelector: { matchLabels: labelsOf(CONTROLLER_NAME) } },
        ],
      },
    },
    containers: [
      {
        ...container("controller", { ...workload, args: [...workload.args, STATE_VOLUME.flag] }, "20m", "96Mi"),
        securityContext: securityContext([], { runAsNonRoot: true, runAsUser: NOBODY, runAsGroup: NOBODY }),
        readinessProbe: probe("/readyz", workload.admin, 5, 3),
        livenessProbe: probe("/healthz", workload.admin, 30, 3),
        volumeMounts: [STATE_VOLUME.mount],
      },
    ],
    volumes: [STATE_VOLUME.volume],
  };
  // Two pods on one node would need the same port, so maxSurge is 0. On a lone node one pod is always Pending, so maxUnavailable is 2.
  return appsObject("Deployment", CONTROLLER_NAME, spec, {
    replicas: 2,
    strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 2 } },
  });
}

/** The balancer's pod mounts these folders of the node, each keyed by the name of its volume. */
export type BalancerFolders = Readonly<Record<"kubernetes" | "kubelet-pki" | "state", string>>;

export function balancerPod(workload: Workload, servesClusterIp: boolean, given: BalancerFolders): object {
  // The kubelet's certificate may be beside its kubeconfig, and a pod cannot mount one path twice.
  const folders = Object.entries(given).filter(([, path], index) => Object.values(given).lastIndexOf(path) === index);
  const name = "kubemoor-balancer";
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: metadataOf(name),
    spec: {
      ...BOOTSTRAP_POD_SPEC,
      priorityClassName: "system-node-critical",
      containers: [
        {
          ...container("balancer", workload, "25m", "96Mi"),
          securityContext: securityContext(servesClusterIp ? ["NET_ADMIN"] : [], { runAsUser: 0 }),
          readinessProbe: probe("/readyz", workload.admin, 5, 3),
          livenessProbe: probe("/healthz", workload.admin, 10, 3),
          volumeMounts: folders.map(([volume, mountPath]) => ({
            name: volume,
            mountPath,
            readOnly: volume !== "state",
          })),
        },
      ],
      volumes: folders.map(([volume, path]) => ({
        name: volume,
        hostPath: { path, type: "DirectoryOrCreate" },
      })),
    },
  };
}

function appsObject(kind: string, name: string, spec: object, more: object): object {
  const template = { metadata: { labels: labelsOf(name) }, spec };
  return {
    apiVersion: "apps/v1",
    kind,
    metadata: metadataOf(name),
    spec: { selector: { matchLabels: labelsOf(name) }, ...more, template },
  };
}
