// Reduces an EndpointSlice to what routing needs, and merges a Service's slices into backends.
import { type EndpointObject, type EndpointSliceObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import type { Endpoint } from "../../base/address.js";
import { type Family, familyOf, storedIp } from "../../base/subnet.js";
import { isPort, readProtocol, type ServicePort } from "./service.js";

export const SERVICE_NAME_LABEL = "kubernetes.io/service-name";
export const TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time";
const FAMILIES: Readonly<Record<string, Family>> = { IPv4: 4, IPv6: 6 };

export interface SliceEndpoint {
  readonly host: string;
  readonly node: string | undefined;
  readonly zone: string | undefined;
  readonly ready: boolean;
  readonly serving: boolean;
  readonly terminating: boolean;
  /** The two lists are `hints.forNodes` and `hints.forZones`, or undefined where they are empty. */
  readonly forNodes: readonly string[] | undefined;
  readonly forZones: readonly string[] | undefined;
}

/** A backend is an endpoint together with one of its slice's ports. */
export type Backend = SliceEndpoint & Endpoint;

export interface Slice {
  readonly metadata: ObjectReference;
  /** The slice's Service is given by its key, `namespace/name`. */
  readonly service: string;
  /** The family is undefined for addressType FQDN, which no proxy uses. */
  readonly family: Family | undefined;
  readonly ports: readonly Omit<ServicePort, "nodePort">[];
  /** The endpoints are sorted by address, so that merging a Service's slices is quick. */
  readonly endpoints: readonly SliceEndpoint[];
  /** The pod or Service changed at this time, according to the last-change-trigger-time annotation. */
  readonly triggeredAt: string | undefined;
  readonly skipReasons: readonly string[];
}

export function readSlice({ metadata, addressType, ports, endpoints }: EndpointSliceObject): Slice {
  const family = FAMILIES[addressType];
  const skipReasons: string[] = [];
  const valid: SliceEndpoint[] = [];
  for (const endpoint of endpoints ?? []) {
    const address = endpoint.addresses[0] ?? "";
    const host = storedIp(address);
    if (host && familyOf(host) === family) valid.push(readEndpoint(host, endpoint));
    else if (family)
      skipReasons.push(
        `its EndpointSlice ${metadata.name} lists ${JSON.stringify(address)}, which is not ${addressType}`,
      );
  }
  return {
    metadata: referenceTo(metadata),
    service: `${metadata.namespace}/${metadata.labels?.[SERVICE_NAME_LABEL] ?? ""}`,
    family,
    ports: (ports ?? []).flatMap(({ name = "", protocol: text, port }) => {
      const protocol = readProtocol(text);
      return protocol && isPort(port) ? [{ name, protocol, port }] : [];
    }),
    endpoints: valid.sort((a, b) => compareText(a.host, b.host)),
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

/** One IP family's endpoints of a Service. They depend only on the slices' content, and not on the order in which those arrived. */
export class MergedSlices {
  private readonly slices: readonly Slice[];
  private readonly endpoints: { readonly endpoint: SliceEndpoint; readonly slice: number }[] = [];

  constructor(slices: readonly Slice[], family: Family) {
    this.slices = slices
      .filter((slice) => slice.family === family)
      .sort((a, b) => compareText(a.metadata.name ?? "", b.metadata.name ?? ""));
    this.slices.forEach(({ endpoints }, slice) => {
      for (const endpoint of endpoints) this.endpoints.push({ endpoint, slice });
    });
    if (this.slices.length > 1) this.endpoints.sort((a, b) => compareText(a.endpoint.host, b.endpoint.host));
  }

  get size(): number {
    return this.endpoints.length;
  }

  /** Gives the number that each slice has for a port, or undefined where it lacks the port or has no endpoints. */
  numbersOf(wanted: ServicePort): (number | undefined)[] {
    return this.slices.map(({ ports, endpoints }) =>
      endpoints.length > 0
        ? ports.find(({ name, protocol }) => name === wanted.name && protocol === wanted.protocol)?.port
        : undefined,
    );
  }

  /** The result is sorted by address and port. */
  backendsOf(wanted: ServicePort): Backend[] {
    const numbers = this.numbersOf(wanted);
    const backends: Backend[] = [];
    for (const { endpoint, slice } of this.endpoints) {
      const port = numbers[slice];
      if (port === undefined) continue;
      // The fields are listed, since a spread makes objects that are larger and several times slower to build.
      const { host, node, zone, ready, serving, terminating, forNodes, forZones } = endpoint;
      const backend = { host, port, node, zone, ready, serving, terminating, forNodes, forZones };
      if (backends.at(-1)?.host === host) addAmongSameHost(backends, backend);
      else backends.push(backend);
    }
    return backends;
  }
}

/** An address is listed twice while it moves between slices, or when a new pod reuses a terminating pod's IP. */
function addAmongSameHost(backends: Backend[], backend: Backend): void {
  const at = backends.findLastIndex(({ host, port }) => host !== backend.host || port <= backend.port);
  const before = backends[at];
  if (before?.host !== backend.host || before.port !== backend.port) backends.splice(at + 1, 0, backend);
  else if (readinessRank(backend) > readinessRank(before)) backends[at] = backend;
}

function readinessRank({ ready, serving, terminating }: SliceEndpoint): number {
  return 4 * Number(!terminating) + 2 * Number(ready) + Number(serving);
}

export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}
