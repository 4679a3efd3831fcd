// Writes Services and their EndpointSlices as the controllers would.
import type { EndpointObject, ServiceObject } from "../../src/api/objects.js";
import { ApiError, type Cluster as Api } from "../../src/client/index.js";
import { AT, both, type ByFamily, NODE_NAME } from "../nodes/site.js";

export const SERVICES = "/api/v1/namespaces/default/services";
export const SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const PORTS = [
  { name: "web", protocol: "TCP", port: 80 },
  { name: "dns", protocol: "UDP", port: 80 },
];
const APPLY = { type: "apply", fieldManager: "lab", force: true } as const;

export type LabEndpoint = Omit<EndpointObject, "addresses"> & { readonly at: ByFamily };
export type Spec = NonNullable<ServiceObject["spec"]>;

export const TERMINATING = { conditions: { ready: false, serving: true, terminating: true } };
export const UNREADY = { conditions: { ready: false, serving: false } };

export function local(index: number, more?: Partial<LabEndpoint>): LabEndpoint {
  return { at: AT.local(index), nodeName: NODE_NAME, ...more };
}

export function remote(index: number, more?: Partial<LabEndpoint>): LabEndpoint {
  return { at: AT.remote(index), nodeName: "other", ...more };
}

export interface ServiceOptions {
  readonly spec?: Spec;
  readonly annotations?: Readonly<Record<string, string>>;
  readonly labels?: Readonly<Record<string, string>>;
  readonly ingress?: readonly object[];
  readonly endpoints?: readonly LabEndpoint[];
}

/** The Service has port 80 on TCP and UDP unless its spec says otherwise, and both families where the cluster does. */
export class LabService {
  private constructor(
    private readonly api: Api,
    readonly name: string,
    readonly spec: Required<Spec>,
  ) {}

  /** Creates or updates the Service, by server-side apply. */
  static async apply(api: Api, name: string, options: ServiceOptions = {}): Promise<LabService> {
    const { annotations, labels, ingress, endpoints = [] } = options;
    const spec = { ports: PORTS, ipFamilyPolicy: "PreferDualStack", ...options.spec };
    const object = { apiVersion: "v1", kind: "Service", metadata: { name, annotations, labels }, spec };
    const stored = await api.patch<{ spec: Required<Spec> }>(`${SERVICES}/${name}`, object, APPLY);
    if (ingress) await api.patch(`${SERVICES}/${name}/status`, { status: { loadBalancer: { ingress } } });
    const service = new LabService(api, name, stored.spec);
    await service.setEndpoints(endpoints);
    return service;
  }

  clusterIp(family: 4 | 6 = 4): string {
    return this.spec.clusterIPs[family === 4 ? 0 : 1] ?? "";
  }

  nodePort(protocol: "tcp" | "udp" = "tcp"): number {
    return this.spec.ports.find((port) => port.protocol === protocol.toUpperCase())?.nodePort ?? 0;
  }

  async setEndpoints(endpoints: readonly LabEndpoint[], annotations?: object): Promise<void> {
    const write = (family: 4 | 6): Promise<unknown> =>
      this.api.patch(`${SLICES}/${this.name}-${family}`, this.slice(family, endpoints, annotations), APPLY);
    await Promise.all(this.families.map(write));
  }

  async delete(): Promise<void> {
    const paths = [`${SERVICES}/${this.name}`, ...this.families.map((family) => `${SLICES}/${this.name}-${family}`)];
    for (const path of paths) await this.api.delete(path).catch(unlessMissing);
  }

  private get families(): (4 | 6)[] {
    return this.spec.clusterIPs.length > 1 ? [4, 6] : [4];
  }

  private slice(family: 4 | 6, endpoints: readonly LabEndpoint[], annotations: object | undefined): object {
    return {
      apiVersion: "discovery.k8s.io/v1",
      kind: "EndpointSlice",
      metadata: { name: `${this.name}-${family}`, labels: { "kubernetes.io/service-name": this.name }, annotations },
      addressType: `IPv${family}`,
      // Port 80 leads to 8080, and 81 to 8081.
      ports: this.spec.ports.map(({ name, protocol, port }) => ({ name, protocol, port: 8080 + (port % 2) })),
      endpoints: endpoints.map(({ at, ...rest }) => ({ addresses: [at[family]], ...rest })),
    };
  }
}

export function unlessMissing(error: unknown): void {
  if (!(error instanceof ApiError && error.code === 404)) throw error;
}

/** Creates the Node that every site's proxy runs as. */
export async function createSiteNode(api: Api, labels: Readonly<Record<string, string>> = {}): Promise<void> {
  await api.create("/api/v1/nodes", {
    metadata: { name: NODE_NAME, labels },
    spec: { podCIDRs: ["10.244.0.0/22", "fd44::/30"] },
    status: { addresses: both(AT.node).map((address) => ({ type: "InternalIP", address })) },
  });
}
