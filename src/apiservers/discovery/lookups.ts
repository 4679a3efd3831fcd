// The requests that find the apiservers and the ClusterIP. Which one works depends on the permissions that the credentials have.
import * as z from "zod";
import { canonicalIp, type Endpoint } from "../../base/address.js";

export interface Lookup<T> {
  readonly path: string;
  /** Throws if the body is not what this path serves. */
  parse(body: unknown): T;
}

export class MissingObjectError extends Error {
  constructor() {
    super("the object default/kubernetes does not exist");
  }
}

/** The endpoints of the Service `default/kubernetes`. */
export interface EndpointsListing {
  readonly resource: "endpoints" | "endpointslices";
  readonly uid: string;
  readonly addresses: readonly Endpoint[];
}

const ports = z.array(z.object({ name: z.string().nullish(), port: z.int().min(1).max(65535).nullish() })).nullish();
const metadata = z.object({ uid: z.string() });
const endpoints = z.object({
  metadata,
  subsets: z.array(z.object({ addresses: z.array(z.object({ ip: z.string() })).nullish(), ports })).nullish(),
});
const slice = z.object({ metadata, endpoints: z.array(z.object({ addresses: z.array(z.string()) })).nullish(), ports });
const service = z.object({ spec: z.object({ clusterIP: z.string() }) });

const BY_NAME = "?fieldSelector=metadata.name%3Dkubernetes";

/** A kubelet may only get Endpoints, and kube-proxy may only list. */
export const REPLICA_LOOKUPS: readonly [Lookup<EndpointsListing>, ...Lookup<EndpointsListing>[]] = [
  { path: "/api/v1/namespaces/default/endpoints/kubernetes", parse: fromEndpoints },
  { path: `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices${BY_NAME}`, parse: soleItem(fromSlice) },
  { path: `/api/v1/namespaces/default/endpoints${BY_NAME}`, parse: soleItem(fromEndpoints) },
];

export const SERVICE_IP_LOOKUPS: readonly Lookup<string | undefined>[] = [
  { path: "/api/v1/namespaces/default/services/kubernetes", parse: fromService },
  { path: `/api/v1/namespaces/default/services${BY_NAME}`, parse: soleItem(fromService) },
];

function soleItem<T>(parse: (item: unknown) => T): (body: unknown) => T {
  const list = z.object({ items: z.array(z.unknown()) });
  return (body) => {
    const [item] = list.parse(body).items;
    if (!item) throw new MissingObjectError();
    return parse(item);
  };
}

function fromEndpoints(body: unknown): EndpointsListing {
  const parsed = endpoints.parse(body);
  const addresses = (parsed.subsets ?? []).flatMap((subset) =>
    join(
      (subset.addresses ?? []).map(({ ip }) => ip),
      subset.ports,
    ),
  );
  return { resource: "endpoints", uid: parsed.metadata.uid, addresses };
}

function fromSlice(body: unknown): EndpointsListing {
  const parsed = slice.parse(body);
  const ips = (parsed.endpoints ?? []).flatMap(({ addresses }) => addresses.slice(0, 1));
  return { resource: "endpointslices", uid: parsed.metadata.uid, addresses: join(ips, parsed.ports) };
}

function fromService(body: unknown): string | undefined {
  return canonicalIp(service.parse(body).spec.clusterIP);
}

function join(ips: readonly string[], among: z.output<typeof ports>): Endpoint[] {
  const port = (among?.find(({ name }) => name === "https") ?? among?.[0])?.port;
  return ips.map(canonicalIp).flatMap((host) => (host && port ? [{ host, port }] : []));
}
