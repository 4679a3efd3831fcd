// Keeps a control-plane node from taking, as the virtual address, one that is somebody else's.
import { isDeepStrictEqual } from "node:util";
import ipaddr from "ipaddr.js";
import { valueOf } from "../../api/reading.js";
import { VIRTUAL_LISTENER_PORT } from "../../balancer/settings.js";
import type { Endpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { familyOf } from "../../base/subnet.js";
import { KEEPALIVED_UNIT } from "../../deploy/keepalived.js";
import type { Inspection } from "../../inspect/inspection.js";
import type { LinkAddress } from "../../kernel/links.js";
import type { NodeAction, NodePorts } from "./actions.js";

/** A /31 and a /32 have no broadcast address. */
const LONGEST_BROADCAST_PREFIX = 30;

export function planAddressGuard({ node, cluster }: Inspection, address: Endpoint): NodeAction[] {
  const { host } = address;
  const record = cluster?.virtualAddress.value;
  // The first holder has looked, and a firewall between the nodes could make it seem to be a stranger.
  const isHeld = record !== undefined && record.holders.size > 0 && isDeepStrictEqual(record.address, address);
  const isServedHere = node.unit(KEEPALIVED_UNIT).isActive && node.settings.balancer.virtualAddress?.host === host;
  if (isHeld || isServedHere) return [];

  const refuse = (what: string): never => {
    throw new ConfigError(`${host} is ${what}; the virtual address must be one that no machine has`);
  };
  const own = valueOf(node.links).flatMap(({ addresses }) => addresses);
  const replica = cluster?.members.find(({ client }) => client.endpoint.host === host);
  if (replica?.isListed) refuse(`the address of the apiserver ${replica.name}`);
  if (own.some((each) => isReservedIn(each, host))) refuse("the first or the last address of this node's subnet");

  const apply = async (ports: NodePorts): Promise<void> => {
    const [given, second] = await Promise.all(
      [address.port, VIRTUAL_LISTENER_PORT].map((port) => ports.host.dial({ host, port })),
    );
    // Only a balancer listens on the second port.
    if (given === "silent" || second === "accepted") return;
    const cause = given === "accepted" ? "something else still serves" : "a machine still has";
    throw new Error(`${cause} ${host}. Take the address off that machine first, or choose another.`);
  };
  return [{ summary: `see that no other machine has ${host}`, apply }];
}

function isReservedIn({ ip, prefixLength }: LinkAddress, host: string): boolean {
  if (familyOf(ip) !== 4 || prefixLength > LONGEST_BROADCAST_PREFIX) return false;
  const subnet = `${ip}/${prefixLength}`;
  return [ipaddr.IPv4.networkAddressFromCIDR(subnet), ipaddr.IPv4.broadcastAddressFromCIDR(subnet)]
    .map(String)
    .includes(host);
}
