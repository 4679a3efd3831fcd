// Finds the Service that the user means, by its name or by one of its addresses.
import type { NodeObject, ServiceObject } from "../../../api/objects.js";
import { parseEndpoint } from "../../../base/address.js";
import { ConfigError } from "../../../base/errors.js";
import { storedIp } from "../../../base/subnet.js";
import { readService } from "../../watch/service.js";

export type ServiceQuery =
  | { readonly namespace: string | undefined; readonly name: string }
  | { readonly host: string; readonly port: number | undefined };

/** Takes NAME, NAMESPACE/NAME, svc/NAME, the Service's DNS name, an IP, or IP:PORT. */
export function parseServiceQuery(text: string): ServiceQuery {
  const ip = storedIp(text.replace(/^\[(.*)\]$/, "$1"));
  if (ip) return { host: ip, port: undefined };
  if (/^([\d.]+|\[.*\]):/.test(text)) return parseEndpoint(text, 0);
  const label = "([a-z0-9](?:[-a-z0-9]*[a-z0-9])?)";
  const [, namespace, name] = new RegExp(`^(?:(?:svc|services?)/|${label}/)?${label}$`).exec(text) ?? [];
  if (name) return { namespace, name };
  const [, host, domain] = new RegExp(`^${label}\\.${label}(\\.svc(\\..*)?)?$`).exec(text) ?? [];
  if (host) return { namespace: domain, name: host };
  throw new ConfigError(`${JSON.stringify(text)} is not a Service: give NAME, NAMESPACE/NAME, an IP or IP:PORT`);
}

/** Returns the Service that gets the address's traffic: one to which it was allocated, or else the oldest that names it. */
export function findByAddress(
  { host, port }: { readonly host: string; readonly port: number | undefined },
  services: readonly ServiceObject[],
  nodes: readonly NodeObject[],
): ServiceObject {
  const isNode = nodes.some(({ status }) => status?.addresses?.some(({ address }) => storedIp(address) === host));
  const all = services
    .map((object) => ({ object, ...readService(object) }))
    .toSorted((a, b) => a.createdAt.localeCompare(b.createdAt) || a.key.localeCompare(b.key));
  const owners = all.filter((each) =>
    [...each.clusterIps, ...each.loadBalancerIps, ...each.externalIps].includes(host),
  );
  const onPort = owners.filter(({ ports }) => port === undefined || ports.some((each) => each.port === port));
  const found =
    onPort.find(({ clusterIps }) => clusterIps.includes(host)) ??
    all.find(({ ports }) => isNode && port !== undefined && ports.some(({ nodePort }) => nodePort === port)) ??
    onPort.find(({ loadBalancerIps }) => loadBalancerIps.includes(host)) ??
    onPort[0];
  if (found) return found.object;
  const [owner] = owners;
  if (isNode && port !== undefined)
    throw new Error(
      `no Service has port ${port} on ${host}, which is a Node's address; a pod's hostPort or a program there may have it`,
    );
  if (owner)
    throw new Error(
      `${host} belongs to Service ${owner.key}, which has no port ${port}, only ${owner.ports.map((each) => each.port).join(", ")}`,
    );
  throw new Error(`no Service has the address ${host}${isNode ? ", which is a Node's; give IP:NODEPORT" : ""}`);
}
