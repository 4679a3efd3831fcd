// A generator of cluster changes, for the proxy's property tests.
import fc from "fast-check";
import type { Plan } from "../../src/proxy/routing/plan.js";
import { readService, type Service } from "../../src/proxy/watch/service.js";
import { readSlice, type Slice } from "../../src/proxy/watch/slice.js";

export const NODE = "here";
export const BASE_INPUTS = {
  pods: { subnets: ["10.244.0.0/16"] },
  masqueradeAll: false,
  masqueradeBit: 14,
  dropUnallocated: true,
  nodePortSubnets: ["10.0.0.5/32"],
  serviceSubnets: ["10.96.0.0/12"],
  apiservers: [],
  precedence: "leased" as const,
};

/** There are few names and addresses, so that Services often share chains and compete for a frontend. */
const index = fc.integer({ min: 1, max: 3 });
const policy = fc.constantFrom("Cluster", "Local");
const orDeleted = <T>(content: fc.Arbitrary<T>) => fc.option(content, { nil: undefined, freq: 5 });
const serviceSpec = fc.record({
  isDualStack: fc.boolean(),
  hasLoadBalancer: fc.boolean(),
  nodePort: fc.constantFrom(undefined, 30080),
  loadBalancerSourceRanges: fc.subarray(["192.0.2.0/24"]),
  sessionAffinity: fc.constantFrom("None", "ClientIP"),
  internalTrafficPolicy: policy,
  externalTrafficPolicy: policy,
});

/** These sizes lie on both sides of the one at which a Service gets a pool. */
const largePods = fc
  .tuple(fc.integer({ min: 1, max: 3 }), fc.integer({ min: 99, max: 103 }))
  .map(([first, length]) => Array.from({ length }, (_, at) => first + at));

export const clusterChange = fc.oneof(
  fc.record({ type: fc.constant("service" as const), index, spec: orDeleted(serviceSpec) }),
  fc.record({
    type: fc.constant("slice" as const),
    index,
    family: fc.constantFrom("IPv4", "IPv6"),
    pods: orDeleted(fc.oneof({ weight: 7, arbitrary: fc.subarray([1, 2, 3]) }, largePods)),
  }),
);
export type ClusterChange = typeof clusterChange extends fc.Arbitrary<infer Change> ? Change : never;

/** Holds the objects that informers would, and passes each change on to a Plan. */
export class ClusterModel {
  private readonly services = new Map<string, Service | undefined>();
  private readonly slices = new Map<string, Slice | undefined>();

  apply(change: ClusterChange, plan: Plan) {
    const name = `web-${change.index}`;
    if (change.type === "service") {
      const { index, spec } = change;
      const after =
        spec &&
        readService({
          metadata: { name, namespace: "ns" },
          spec: {
            ...spec,
            clusterIPs: [`10.96.0.${index}`, ...(spec.isDualStack ? [`fd96::${index}`] : [])],
            ports: [{ port: 80, nodePort: spec.nodePort }],
          },
          status: { loadBalancer: { ingress: spec.hasLoadBalancer ? [{ ip: "198.51.100.1" }] : [] } },
        });
      plan.changeService(this.services.get(name), after);
      this.services.set(name, after);
    } else {
      const { family, pods } = change;
      const after =
        pods &&
        readSlice({
          metadata: { name: name + family, namespace: "ns", labels: { "kubernetes.io/service-name": name } },
          addressType: family,
          ports: [{ port: 8080 }],
          endpoints: pods.map((pod) => ({
            addresses: [family === "IPv4" ? `10.244.${pod >> 8}.${pod & 255}` : `fd44::${pod}`],
            nodeName: pod === 1 ? NODE : "elsewhere",
          })),
        });
      plan.changeSlice(this.slices.get(name + family), after);
      this.slices.set(name + family, after);
    }
  }

  /** Gives a new Plan the objects as they are now, as an informer's first list would. */
  listInto(plan: Plan) {
    for (const service of this.services.values()) plan.changeService(undefined, service);
    for (const slice of this.slices.values()) plan.changeSlice(undefined, slice);
  }
}
