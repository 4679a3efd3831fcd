import { CONTROLLER, NAMESPACE, PROXY } from "./rbac.js";

export interface Workload {
  readonly image: string;
  /** The daemon's flags. */
  readonly args: readonly string[];
  /** Its admin port, on loopback. */
  readonly port: number;
}

const NOBODY = 65532;
const STATE_DIR = "/var/lib/kubemoor";

const labelsOf = (name: string): object => ({
  "app.kubernetes.io/name": name,
  "app.kubernetes.io/part-of": "kubemoor",
});
const metadataOf = (name: string): object => ({ name, namespace: NAMESPACE, labels: labelsOf(name) });

/** By loopback, since a new node's pods have no address to be probed at. */
function probe(path: string, port: number, periodSeconds: number, failureThreshold: number): object {
  return { httpGet: { host: "127.0.0.1", port, path }, periodSeconds, failureThreshold, timeoutSeconds: 5 };
}

function confined(capabilities: readonly string[], more: object = {}): object {
  return {
    allowPrivilegeEscalation: false,
    readOnlyRootFilesystem: true,
    capabilities: { drop: ["ALL"], ...(capabilities.length > 0 && { add: capabilities }) },
    seccompProfile: { type: "RuntimeDefault" },
    ...more,
  };
}

/** There are no limits: being throttled or killed in a large cluster would take the node's networking with it. */
function container(name: string, { image, args }: Workload, cpu: string, memory: string): object {
  return { name, image, command: ["kubemoor", name], args, resources: { requests: { cpu, memory } } };
}

/** What a pod needs to start before the pod network, DNS and the ClusterIP. */
const FIRST_TO_START = {
  hostNetwork: true,
  dnsPolicy: "Default",
  enableServiceLinks: false,
  terminationGracePeriodSeconds: 5,
};

/** It outlives the container and a reboot, so the replicas are still known when a seed is dead. */
const MEMORY = {
  volume: { name: "state", emptyDir: {} },
  mount: { name: "state", mountPath: STATE_DIR },
  flag: `--state-dir=${STATE_DIR}`,
};

export function proxyDaemonSet(workload: Workload): object {
  const args = [...workload.args, "--oom-score-adj=0"];
  const proxy = { ...workload, args: [...args, "--node-name=$(NODE_NAME)", MEMORY.flag] };
  const spec = {
    ...FIRST_TO_START,
    serviceAccountName: PROXY,
    priorityClassName: "system-node-critical",
    nodeSelector: { "kubernetes.io/os": "linux" },
    tolerations: [{ operator: "Exists" }],
    // Only a privileged container may write sysctls, so that is done by one that ends at once.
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
        securityContext: confined(["NET_ADMIN"], { runAsUser: 0 }),
        readinessProbe: probe("/readyz", workload.port, 5, 1),
        // Five minutes, since a restart would only begin a long first sync again.
        livenessProbe: probe("/livez", workload.port, 30, 10),
        volumeMounts: [MEMORY.mount],
      },
    ],
    volumes: [MEMORY.volume],
  };
  const updateStrategy = { type: "RollingUpdate", rollingUpdate: { maxUnavailable: "10%" } };
  return controlled("DaemonSet", PROXY, spec, { updateStrategy });
}

export function controllerDeployment(workload: Workload): object {
  const tolerated = [
    "node-role.kubernetes.io/control-plane",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.kubernetes.io/not-ready",
  ];
  const onControlPlane = { matchExpressions: [{ key: "node-role.kubernetes.io/control-plane", operator: "Exists" }] };
  const spec = {
    ...FIRST_TO_START,
    serviceAccountName: CONTROLLER,
    priorityClassName: "system-cluster-critical",
    nodeSelector: { "kubernetes.io/os": "linux" },
    tolerations: tolerated.map((key) => ({ key, operator: "Exists", effect: "NoSchedule" })),
    affinity: {
      nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference: onControlPlane }] },
      podAntiAffinity: {
        requiredDuringSchedulingIgnoredDuringExecution: [
          { topologyKey: "kubernetes.io/hostname", labelSelector: { matchLabels: labelsOf(CONTROLLER) } },
        ],
      },
    },
    containers: [
      {
        ...container("controller", { ...workload, args: [...workload.args, MEMORY.flag] }, "20m", "96Mi"),
        securityContext: confined([], { runAsNonRoot: true, runAsUser: NOBODY, runAsGroup: NOBODY }),
        readinessProbe: probe("/readyz", workload.port, 5, 3),
        livenessProbe: probe("/healthz", workload.port, 30, 3),
        volumeMounts: [MEMORY.mount],
      },
    ],
    volumes: [MEMORY.volume],
  };
  // Two on one node would want the same port, so there is no surge. On a lone node one is always pending, hence both may be down.
  return controlled("Deployment", CONTROLLER, spec, {
    replicas: 2,
    strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 2 } },
  });
}

export function balancerPod(workload: Workload, servesClusterIp: boolean): object {
  const folders = { kubernetes: "/etc/kubernetes", "kubelet-pki": "/var/lib/kubelet/pki", state: STATE_DIR };
  const name = "kubemoor-balancer";
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: metadataOf(name),
    spec: {
      ...FIRST_TO_START,
      priorityClassName: "system-node-critical",
      containers: [
        {
          ...container("balancer", workload, "25m", "96Mi"),
          securityContext: confined(servesClusterIp ? ["NET_ADMIN"] : [], { runAsUser: 0 }),
          readinessProbe: probe("/readyz", workload.port, 5, 3),
          livenessProbe: probe("/healthz", workload.port, 10, 3),
          volumeMounts: Object.entries(folders).map(([volume, mountPath]) => ({
            name: volume,
            mountPath,
            readOnly: volume !== "state",
          })),
        },
      ],
      volumes: Object.entries(folders).map(([volume, path]) => ({
        name: volume,
        hostPath: { path, type: "DirectoryOrCreate" },
      })),
    },
  };
}

function controlled(kind: string, name: string, spec: object, more: object): object {
  const template = { metadata: { labels: labelsOf(name) }, spec };
  return {
    apiVersion: "apps/v1",
    kind,
    metadata: metadataOf(name),
    spec: { selector: { matchLabels: labelsOf(name) }, ...more, template },
  };
}
