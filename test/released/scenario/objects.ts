// The API objects of the scenario. Records depend on their names and addresses, so add to them and change none.
// Addresses and ports are all given, since what the apiserver allocates would differ from run to run.

export const NODE_NAME = "worker";
/** A Node that waits for the controller. */
export const JOINING_NODE_NAME = "joining";
/** The scenario deletes this Service after the proxy has stopped, so the stored tables hold rules that are out of date. */
export const DELETED_SERVICE = { name: "deleted", clusterIp: "10.96.0.99" };

export const NODES = "/api/v1/nodes";
export const SERVICES = "/api/v1/namespaces/default/services";
export const SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
export const KUBEMOOR_API = "/apis/kubemoor.io/v1";

const ZONE = "topology.kubernetes.io/zone";
const PORTS = [
  { name: "web", protocol: "TCP", port: 80 },
  { name: "dns", protocol: "UDP", port: 53 },
];

export type ApiObject = readonly [collection: string, object: object];

function node(name: string, zone: string | undefined, addresses: readonly string[]): ApiObject {
  const status = { addresses: addresses.map((address) => ({ type: "InternalIP", address })) };
  return [NODES, { metadata: { name, labels: { "kubernetes.io/hostname": name, [ZONE]: zone } }, status }];
}

/** Returns a Node as a kubelet with an external cloud provider registers it. */
export function uninitialisedNode(annotations: Readonly<Record<string, string>> = {}): object {
  const taint = { key: "node.cloudprovider.kubernetes.io/uninitialized", value: "true", effect: "NoSchedule" };
  return { metadata: { name: JOINING_NODE_NAME, annotations }, spec: { taints: [taint] } };
}

function service(name: string, clusterIP: string, spec: object = {}, annotations: object = {}): ApiObject {
  return [SERVICES, { metadata: { name, annotations }, spec: { clusterIP, ports: PORTS, ...spec } }];
}

function slice(serviceName: string, endpoints: readonly object[], addressType: string = "IPv4"): ApiObject {
  const name = `${serviceName}-${addressType.toLowerCase()}`;
  const metadata = { name, labels: { "kubernetes.io/service-name": serviceName } };
  return [SLICES, { metadata, addressType, ports: PORTS, endpoints }];
}

const LOCAL = { addresses: ["10.244.1.10"], nodeName: NODE_NAME, zone: "a" };
const SAME_ZONE = { addresses: ["10.244.2.10"], nodeName: "same-zone", zone: "a" };
const OTHER_ZONE = { addresses: ["10.244.3.10"], nodeName: "other-zone", zone: "b" };
const UNREADY = { addresses: ["10.244.4.10"], conditions: { ready: false, serving: false } };

export const OBJECTS: readonly ApiObject[] = [
  node(NODE_NAME, "a", ["10.77.0.21", "fd77::21"]),
  node("same-zone", "a", ["10.77.0.31"]),
  node("other-zone", "b", ["10.77.0.32"]),
  node("no-zone", undefined, ["10.77.0.33"]),
  [NODES, uninitialisedNode()],
  ["/api/v1/namespaces/default/serviceaccounts", { metadata: { name: "default" } }],

  service("web", "10.96.0.20", {
    type: "LoadBalancer",
    ipFamilyPolicy: "RequireDualStack",
    clusterIPs: ["10.96.0.20", "fd96::20"],
    ports: PORTS.map((port) => ({ ...port, nodePort: 30_000 + port.port })),
    externalIPs: ["198.51.100.7"],
    externalTrafficPolicy: "Local",
    healthCheckNodePort: 30_100,
    loadBalancerSourceRanges: ["192.0.2.0/24"],
  }),
  slice("web", [LOCAL, OTHER_ZONE, UNREADY]),
  slice("web", [{ ...LOCAL, addresses: ["fd44:1::10"] }], "IPv6"),

  service(
    "keys",
    "10.96.0.21",
    {},
    { "kubemoor.io/topology-keys": `kubernetes.io/hostname, example.com/rack, ${ZONE}` },
  ),
  slice("keys", [SAME_ZONE, OTHER_ZONE, UNREADY]),

  service("hints", "10.96.0.22", { trafficDistribution: "PreferClose" }),
  slice(
    "hints",
    [SAME_ZONE, OTHER_ZONE].map((endpoint) => ({ ...endpoint, hints: { forZones: [{ name: endpoint.zone }] } })),
  ),

  service("affinity", "10.96.0.23", { sessionAffinity: "ClientIP" }),
  slice("affinity", [LOCAL, OTHER_ZONE]),

  service("local", "10.96.0.24", { internalTrafficPolicy: "Local" }),
  slice("local", [OTHER_ZONE]),

  service("node-port", "10.96.0.25", { type: "NodePort", ports: [{ ...PORTS[0], nodePort: 30_025 }] }),
  slice("node-port", [OTHER_ZONE]),

  service("empty", "10.96.0.26"),
  service("headless", "None"),
  // The proxy skips an external IP that is an apiserver's own address.
  service("skipped", "10.96.0.27", { externalIPs: ["10.77.0.11"], ports: [{ port: 6443 }] }),
  service(DELETED_SERVICE.name, DELETED_SERVICE.clusterIp),
  slice(DELETED_SERVICE.name, [LOCAL]),
];

export const LOAD_BALANCER_STATUS = { status: { loadBalancer: { ingress: [{ ip: "203.0.113.20" }] } } };

/** A patch of the slice keys-ipv4. With the time of its trigger, it gives the metrics of a partial sync their samples. */
export function endpointChange(): object {
  const annotations = { "endpoints.kubernetes.io/last-change-trigger-time": new Date().toISOString() };
  const added = { ...SAME_ZONE, addresses: ["10.244.2.11"] };
  return { metadata: { annotations }, endpoints: [SAME_ZONE, added, OTHER_ZONE, UNREADY] };
}

/** These set every field of a spec. No certificate has the ControlPlane's name, so its status gets a finding. */
export const CUSTOM_RESOURCES: readonly ApiObject[] = [
  [
    `${KUBEMOOR_API}/nodeinventories`,
    {
      apiVersion: "kubemoor.io/v1",
      kind: "NodeInventory",
      metadata: { name: "listed" },
      spec: {
        internalIPs: ["10.77.0.40", "fd77::40"],
        externalIPs: ["203.0.113.40"],
        zone: "a",
        region: "north",
        labels: { "example.com/rack": "r4" },
      },
    },
  ],
  [
    `${KUBEMOOR_API}/controlplanes`,
    {
      apiVersion: "kubemoor.io/v1",
      kind: "ControlPlane",
      metadata: { name: "cluster" },
      spec: {
        version: "1.34",
        featureGates: { APIServerIdentity: true },
        certificateNames: ["missing.example.com"],
        ignore: ["feature-gates/DRA*"],
        gracePeriod: "1ms",
        forgetAfter: "2h",
      },
    },
  ],
];
