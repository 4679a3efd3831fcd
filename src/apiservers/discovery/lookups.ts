// The requests that find the apiservers and the ClusterIP. Which one works depends on the permissions that the credentials have.
import * as z from "zod";
import { canonicalIp, type Endpoint } from "../../base/address.js";

export interface Lookup<T> {
  readonly path: string;
  /** Throws if the body is not what this path serves. */
  parse(body: unknown): T[];
}

const ports = z.array(z.object({ name: z.string().nullish(), port: z.int().min(1).max(65535).nullish() })).nullish();
const endpoints = z.object({
  subsets: z.array(z.object({ addresses: z.array(z.object({ ip: z.string() })).nullish(), ports })).nullish(),
});
const slice = z.object({ endpoints: z.array(z.object({ addresses: z.array(z.string()) })).nullish(), ports });
const service = z.object({ spec: z.object({ clusterIP: z.string() }) });

const BY_NAME = "?fieldSelector=metadata.name%3Dkubernetes";

/** A kubelet may only get Endpoints, and kube-proxy may only list. */
export const REPLICA_LOOKUPS: readonly Lookup<Endpoint>[] = [
  { path: "/api/v1/namespaces/default/endpoints/kubernetes", parse: fromEndpoints },
  { path: `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices${BY_NAME}`, parse: eachItem(fromSlice) },
  { path: `/api/v1/namespaces/default/endpoints${BY_NAME}`, parse: eachItem(fromEndpoints) },
];

export const SERVICE_IP_LOOKUPS: readonly Lookup<string>[] = [
  { path: "/api/v1/namespaces/default/services/kubernetes", parse: fromService },
  { path: `/api/v1/namespaces/default/services${BY_NAME}`, parse: eachItem(fromService) },
];

function eachItem<T>(parse: (item: unknown) => T[]): (body: unknown) => T[] {
  const list = z.object({ items: z.array(z.unknown()) });
  return (body) => list.parse(body).items.flatMap(parse);
}

function fromEndpoints(body: unknown): Endpoint[] {
  return (endpoints.parse(body).subsets ?? []).flatMap((subset) =>
    join(
      (subset.addresses ?? []).map(({ ip }) => ip),
      subset.ports,
    ),
  );
}

function fromSlice(body: unknown): Endpoint[] {
  const parsed = slice.parse(body);
  return join(
    (parsed.endpoints ?? []).flatMap(({ addresses }) => addresses.slice(0, 1)),
    parsed.ports,
  );
}

function fromService(body: unknown): string[] {
  const ip = canonicalIp(service.parse(body).spec.clusterIP);
  return ip ? [ip] : [];
}

function join(ips: readonly string[], among: z.output<typeof ports>): Endpoint[] {
  const port = (among?.find(({ name }) => name === "https") ?? among?.[0])?.port;
  return ips.map(canonicalIp).flatMap((host) => (host && port ? [{ host, port }] : []));
}
