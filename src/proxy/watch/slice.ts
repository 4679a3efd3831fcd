// Reduces an EndpointSlice to what routing needs, and merges a Service's slices into backends.
import { type EndpointObject, type EndpointSliceObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Family, familyOf, storedIp } from "../../base/subnet.js";
import { isPort, readProtocol, type ServicePort } from "./service.js";

export const SERVICE_NAME_LABEL = "kubernetes.io/service-name";
const TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time";
const FAMILIES: Readonly<Record<string, Family>> = { IPv4: 4, IPv6: 6 };

export interface SliceEndpoint {
  readonly host: string;
  readonly node: string | undefined;
  readonly zone: string | undefined;
  readonly ready: boolean;
  readonly serving: boolean;
  readonly terminating: boolean;
  /** These are `hints.forNodes` and `hints.forZones`, or undefined where they are empty. */
  readonly forNodes: readonly string[] | undefined;
  readonly forZones: readonly string[] | undefined;
}

/** A backend is an endpoint together with one of its slice's ports. */
export type Backend = SliceEndpoint & Endpoint;

export interface Slice {
  readonly metadata: ObjectReference;
  /** This is the key of the slice's Service, `namespace/name`. */
  readonly service: string;
  /** This is undefined for addressType FQDN, which no proxy uses. */
  readonly family: Family | undefined;
  readonly ports: readonly Omit<ServicePort, "nodePort">[];
  readonly endpoints: readonly SliceEndpoint[];
  /** The pod or Service changed at this time, according to the last-change-trigger-time annotation. */
  readonly triggeredAt: string | undefined;
  readonly skipReasons: readonly string[];
}

export function readSlice({ metadata, addressType, ports, endpoints }: EndpointSliceObject): Slice {
  const family = FAMILIES[addressType];
  const skipReasons: string[] = [];
  const valid = (endpoints ?? []).flatMap((endpoint) => {
    const [address = ""] = endpoint.addresses;
    const host = storedIp(address);
    if (host && familyOf(host) === family) return readEndpoint(host, endpoint);
    if (family)
      skipReasons.push(
        `its EndpointSlice ${metadata.name} lists ${JSON.stringify(address)}, which is not ${addressType}`,
      );
    return [];
  });
  return {
    metadata: referenceTo(metadata),
    service: `${metadata.namespace}/${metadata.labels?.[SERVICE_NAME_LABEL] ?? ""}`,
    family,
    ports: (ports ?? []).flatMap(({ name = "", protocol: text, port }) => {
      const protocol = readProtocol(text);
      return protocol && isPort(port) ? [{ name, protocol, port }] : [];
    }),
    endpoints: valid,
    triggeredAt: metadata.annotations?.[TRIGGER_TIME],
    skipReasons,
  };
}

function readEndpoint(host: string, { nodeName, zone, conditions, hints }: EndpointObject): SliceEndpoint {
  const names = (list: { name: string }[] | undefined): string[] | undefined =>
    list?.length ? list.map(({ name }) => name) : undefined;
  return {
    host,
    node: nodeName,
    zone,
    ready: conditions?.ready ?? true,
    serving: conditions?.serving ?? true,
    terminating: conditions?.terminating ?? false,
    forNodes: names(hints?.forNodes),
    forZones: names(hints?.forZones),
  };
}

/** The result depends only on the slices' content, and not on the order in which they arrived. */
export function backendsOf(slices: readonly Slice[], wanted: ServicePort, family: Family): Backend[] {
  const byAddress = new Map<string, Backend>();
  for (const slice of slices.toSorted((a, b) => compareText(a.metadata.name ?? "", b.metadata.name ?? ""))) {
    const port = slice.ports.find(({ name, protocol }) => name === wanted.name && protocol === wanted.protocol)?.port;
    if (slice.family !== family || port === undefined) continue;
    // The fields are listed, since a spread makes objects that are larger and several times slower to build.
    for (const { host, node, zone, ready, serving, terminating, forNodes, forZones } of slice.endpoints) {
      const backend = { host, port, node, zone, ready, serving, terminating, forNodes, forZones };
      const address = formatEndpoint(backend);
      const duplicate = byAddress.get(address);
      // An address is listed twice while it moves between slices, or when a new pod reuses a terminating pod's IP.
      if (!duplicate || readinessRank(backend) > readinessRank(duplicate)) byAddress.set(address, backend);
    }
  }
  return [...byAddress.values()].sort((a, b) => compareText(a.host, b.host) || a.port - b.port);
}

function readinessRank({ ready, serving, terminating }: SliceEndpoint): number {
  return 4 * Number(!terminating) + 2 * Number(ready) + Number(serving);
}

export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}
