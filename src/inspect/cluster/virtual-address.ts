// The cluster's record of its virtual address, which every control-plane node follows.
import * as z from "zod";
import type { ConfigMapObject, Labels } from "../../api/objects.js";
import { type Endpoint, formatEndpoint, splitList } from "../../base/address.js";
import { StoredFormat } from "../../base/stored-format.js";
import * as kinds from "../../config/kinds.js";
import { type ApiClient, getIfExists } from "../../kube/api-client.js";
import { configMapPath, describeConfigMap } from "./config-maps.js";

export const VIRTUAL_ADDRESS_RECORD = { namespace: "kube-system", name: "kubemoor-virtual-address" };
/** Each holder has a key with this prefix, for the peers that its keepalived was given. */
const HOLDER_PREFIX = "holder.";
const FORMAT = new StoredFormat(
  1,
  z.looseObject({
    address: z.string(),
    routerId: z.string().regex(/^\d{1,3}$/),
    peers: z.string().regex(/^[\da-f.:,]*$/),
  }),
);

export interface VrrpGroup {
  /** The address is undefined once the operator has turned it off. */
  readonly address: Endpoint | undefined;
  /** With 0, it is the address's last byte. */
  readonly routerId: number;
  /** With none, VRRP uses multicast. */
  readonly peers: readonly string[];
}

export interface VirtualAddressRecord extends VrrpGroup {
  /** The keys are the nodes' names, and the values their peers. */
  readonly holders: ReadonlyMap<string, readonly string[]>;
}

export async function readVirtualAddress(api: ApiClient): Promise<VirtualAddressRecord | undefined> {
  const object = await getIfExists<ConfigMapObject>(api, configMapPath(VIRTUAL_ADDRESS_RECORD));
  return object && parseVirtualAddress(object.data ?? {});
}

export function parseVirtualAddress(data: Labels): VirtualAddressRecord {
  const { value, fault } = FORMAT.read(data);
  if (!value)
    throw new Error(
      `${describeConfigMap(VIRTUAL_ADDRESS_RECORD)} is ${fault === "newer" ? "from a newer kubemoor" : "damaged"}; delete it, and give --virtual-address again`,
    );
  const holders = Object.entries(data).filter(([key]) => key.startsWith(HOLDER_PREFIX));
  return {
    address: kinds.virtualAddress.parse([value.address], "."),
    routerId: Number(value.routerId),
    peers: splitList(value.peers),
    holders: new Map(holders.map(([key, peers]) => [key.slice(HOLDER_PREFIX.length), splitList(peers)])),
  };
}

/** Gives a merge patch of the ConfigMap's data. `ownPeers` is undefined for a node that is no holder. */
export function virtualAddressData(
  { address, routerId, peers }: VrrpGroup,
  nodeName: string,
  ownPeers: readonly string[] | undefined,
): Record<string, string | null> {
  const fields = {
    address: address ? formatEndpoint(address) : "off",
    routerId: String(routerId),
    peers: peers.join(),
  };
  const { version } = FORMAT.withVersion(fields);
  return { version: String(version), ...fields, [HOLDER_PREFIX + nodeName]: ownPeers?.join() ?? null };
}
