// Anyone who may create a Service can name any externalIP. What the cluster has allocated to another Service always wins.
import { formatEndpoint } from "../../base/address.js";
import type { Service } from "../watch/service.js";
import type { Frontend } from "./frontends.js";

/** Says whether an address is a Node's. While that is not known, every address may be. */
export type IsNodeAddress = (ip: string) => boolean;

export class AllocationIndex {
  /** An allocation's holders are Services. There is one, unless several share a load balancer's address. */
  private readonly holders = new Map<string, string[]>();
  /** An allocation's contenders are the Services whose externalIPs must be judged again when it changes. */
  private readonly contenders = new Map<string, string[]>();

  /** Returns the Services whose externalIPs this change bears on. */
  replace(before: Service | undefined, after: Service | undefined): string[] {
    const [held, holds] = [before ? allocationsOf(before) : [], after ? allocationsOf(after) : []];
    if (before) {
      for (const id of held) remove(this.holders, id, before.key);
      for (const id of contestedBy(before)) remove(this.contenders, id, before.key);
    }
    if (after) {
      for (const id of holds) add(this.holders, id, after.key);
      for (const id of contestedBy(after)) add(this.contenders, id, after.key);
    }
    return this.contenders.size === 0 ? [] : [...held, ...holds].flatMap((id) => this.contenders.get(id) ?? []);
  }

  /** Whether one of a Service's externalIPs would take another's NodePort, if it were a Node's address. */
  dependsOnNodeAddresses({ key, externalIps, ports }: Service): boolean {
    return externalIps.length > 0 && ports.some(({ port, protocol }) => this.otherHolder(onNodes(port, protocol), key));
  }

  /** Returns why a frontend on an externalIP may not be served, or undefined if it may. */
  refusalOf({ service, host = "", port, servicePort }: Frontend, isNodeAddress: IsNodeAddress): string | undefined {
    const whose = (id: string, what: string): string | undefined => {
      const holder = this.otherHolder(id, service.key);
      return holder && `its externalIP ${formatEndpoint({ host, port })} is ${what} of ${holder}`;
    };
    const { protocol } = servicePort;
    return (
      whose(host, "on the ClusterIP") ??
      whose(onAddress(host, port, protocol), "the load balancer's address") ??
      (isNodeAddress(host) ? whose(onNodes(port, protocol), "a node port") : undefined)
    );
  }

  private otherHolder(id: string, own: string): string | undefined {
    // The first by name is given, so that every node names the same.
    return this.holders
      .get(id)
      ?.filter((key) => key !== own)
      .sort()[0];
  }
}

const onAddress = (ip: string, port: number, protocol: string): string => `${ip} ${port}/${protocol}`;
const onNodes = (port: number, protocol: string): string => `${port}/${protocol}`;

function allocationsOf({ clusterIps, loadBalancerIps, unservedIps, ports, healthCheckPort }: Service): string[] {
  const ids = [...clusterIps];
  for (const { port, protocol, nodePort } of ports) {
    for (const ip of [...loadBalancerIps, ...unservedIps]) ids.push(onAddress(ip, port, protocol));
    if (nodePort) ids.push(onNodes(nodePort, protocol));
  }
  if (healthCheckPort) ids.push(onNodes(healthCheckPort, "tcp"));
  return ids;
}

function contestedBy({ externalIps, ports }: Service): string[] {
  return externalIps.flatMap((ip) => [
    ip,
    ...ports.flatMap(({ port, protocol }) => [onAddress(ip, port, protocol), onNodes(port, protocol)]),
  ]);
}

function add(index: Map<string, string[]>, id: string, key: string): void {
  if (!index.get(id)?.push(key)) index.set(id, [key]);
}

function remove(index: Map<string, string[]>, id: string, key: string): void {
  const rest = index.get(id)?.filter((each) => each !== key) ?? [];
  if (rest.length > 0) index.set(id, rest);
  else index.delete(id);
}
