// Decides what the controller should do about one Node. It does no I/O.
import { isDeepStrictEqual } from "node:util";
import type { NodeInventory } from "../api/kubemoor.js";
import { isLabelKey, isLabelValue } from "../api/labels.js";
import { ADDRESSES_ANNOTATION, readAddressList } from "../api/annotations/node-addresses.js";
import { isReady, labelOf, type Labels, type NodeAddress, type NodeObject, ZONE_LABEL } from "../api/objects.js";
import { FAMILIES, familyOf, inAnySubnet, isRoutable, storedIp } from "../base/subnet.js";
import type { AddressUse, Rivalry } from "./address-holders.js";

export const UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized";
/** A kubelet with --cloud-provider=external puts its --node-ip in this annotation. */
export const PROVIDED_IP_ANNOTATION = "alpha.kubernetes.io/provided-node-ip";
export const CONDITION = "AddressesAssigned";
/** Where the kubelet has set spec.providerID, that field cannot mark a Node as ours, so this annotation does. */
export const INITIALISED_ANNOTATION = "kubemoor.io/initialised";
const REGION_LABEL = "topology.kubernetes.io/region";
const PROVIDER = "kubemoor://";

export interface AddressCondition {
  readonly reason:
    | "Assigned"
    | "InvalidClaim"
    | "NoAddress"
    | "AddressNotAllowed"
    | "AddressInUse"
    | "NodeIPMismatch"
    | "AddressDrift";
  /** The message includes the remedy, unless the reason is Assigned. */
  readonly message: string;
}

export interface NodeDecision extends AddressCondition {
  /** Each of these fields is unset where the Node already has it, or must not be given it. */
  readonly addresses?: readonly NodeAddress[];
  readonly labels?: Labels;
  readonly providerId?: string;
  readonly removesTaint?: boolean;
  readonly addsAnnotation?: boolean;
  /** The node is leaving these addresses, or should, and hostNetwork pods may still hold them. */
  readonly outdated?: readonly string[];
}

export interface AddressConstraints {
  readonly allowedSubnets: readonly string[];
  /** Returns what keeps this Node from an address, if anything does. */
  rivalryFor(ip: string): Rivalry | undefined;
}

/** A claim is what a Node's annotation and its NodeInventory together ask for. */
interface AddressClaim {
  readonly internal: readonly string[];
  readonly external: readonly string[];
  readonly labels: Labels;
  /** The source says where the internal addresses come from. A NodeInventory's win over the Node's annotation. */
  readonly source: "annotation" | "inventory";
  readonly error: string | undefined;
}

/** Returns undefined for a Node that kubemoor does not manage. */
export function decide(
  node: NodeObject,
  inventory: NodeInventory | undefined,
  constraints: AddressConstraints,
): NodeDecision | undefined {
  const claim = claimOf(node, inventory);
  const isNew = isUninitialised(node);
  if (!claim || node.metadata.deletionTimestamp || !isOurs(node)) return undefined;
  const refusal = validateClaim(node, claim, constraints);
  if (refusal) return refusal;

  const addresses = addressesFor(node, claim);
  const [have, want] = [hostIps(node.status?.addresses), hostIps(addresses)];
  const outdated = have.filter((ip, index) => ip !== want[index]);
  const changed = Object.entries(claim.labels).filter(([key, value]) => labelOf(node.metadata.labels, key) !== value);
  const labels = changed.length > 0 ? Object.fromEntries(changed) : undefined;
  if (!isNew && outdated.length > 0) {
    const remedy = `To change its address, run kubectl drain on it and then: ${taintCommand([node.metadata.name])}`;
    const message = `The node keeps ${have.join(",")}, though ${describeSource(node, claim)} now gives ${want.join(",")}. ${remedy}`;
    return { reason: "AddressDrift", message, labels, outdated };
  }
  return {
    reason: "Assigned",
    message: `InternalIP ${want.join(",")} is from ${describeSource(node, claim)}`,
    addresses: isDeepStrictEqual(addresses, node.status?.addresses) ? undefined : addresses,
    labels,
    providerId: node.spec?.providerID ? undefined : `${PROVIDER}${node.metadata.name}`,
    removesTaint: isTainted(node),
    addsAnnotation: !wasInitialisedByUs(node) && Boolean(node.spec?.providerID),
    outdated,
  };
}

/** Until a Node is initialised, its status is only a kubelet's guess. */
export function addressUseOf(node: NodeObject, inventory: NodeInventory | undefined): AddressUse {
  return {
    has: isUninitialised(node) ? [] : internalIps(node.status?.addresses),
    wants: isOurs(node) ? (claimOf(node, inventory)?.internal ?? []) : [],
    isReady: isReady(node),
  };
}

/** If another provider or the kubelet itself set a running Node's addresses, it would overwrite ours again and again. */
function isOurs(node: NodeObject): boolean {
  return isUninitialised(node) || wasInitialisedByUs(node);
}

function wasInitialisedByUs({ spec, metadata }: NodeObject): boolean {
  return Boolean(spec?.providerID?.startsWith(PROVIDER) || metadata.annotations?.[INITIALISED_ANNOTATION]);
}

function taintCommand(names: readonly (string | undefined)[]): string {
  return `kubectl taint node ${names.join(" ")} ${UNINITIALIZED}=true:NoSchedule`;
}

function isTainted({ spec }: NodeObject): boolean {
  return spec?.taints?.some(({ key }) => key === UNINITIALIZED) ?? false;
}

/** Somebody may have removed the taint by hand from a Node that still has no address. */
function isUninitialised(node: NodeObject): boolean {
  return isTainted(node) || !node.status?.addresses?.some(({ type }) => type.endsWith("IP"));
}

function claimOf({ metadata }: NodeObject, inventory: NodeInventory | undefined): AddressClaim | undefined {
  const annotation = metadata.annotations?.[ADDRESSES_ANNOTATION];
  if (annotation === undefined && !inventory) return undefined;
  const { internalIPs = [], externalIPs = [], zone, region, labels: others } = inventory?.spec ?? {};
  const labels = { ...others, ...(zone && { [ZONE_LABEL]: zone }), ...(region && { [REGION_LABEL]: region }) };
  const badIp = [...internalIPs, ...externalIPs].find((text) => !isRoutable(storedIp(text) ?? "::"));
  const badLabel = Object.entries(labels).find(([key, value]) => !isLabelKey(key) || !isLabelValue(value));
  const inventoryError = badIp
    ? `lists ${JSON.stringify(badIp)}, which is not a node's address`
    : badLabel && `has the invalid label ${JSON.stringify(badLabel.join("="))}`;
  const ips = (texts: readonly string[]): string[] => [...new Set(texts.flatMap((text) => storedIp(text) ?? []))];

  const published = annotation === undefined || internalIPs.length > 0 ? undefined : readAddressList(annotation);
  const name = `NodeInventory ${metadata.name}`;
  return {
    internal: ips(published?.addresses ?? internalIPs),
    external: ips(externalIPs),
    labels,
    source: published ? "annotation" : "inventory",
    error: inventoryError
      ? `${name} ${inventoryError}`
      : published?.error && `The annotation ${ADDRESSES_ANNOTATION} ${published.error}`,
  };
}

function describeSource({ metadata }: NodeObject, { source }: AddressClaim): string {
  return source === "inventory" ? `NodeInventory ${metadata.name}` : "kubemoor node-ip --publish";
}

function validateClaim(
  node: NodeObject,
  claim: AddressClaim,
  { allowedSubnets, rivalryFor }: AddressConstraints,
): AddressCondition | undefined {
  const { internal, external, error } = claim;
  const source = describeSource(node, claim);
  const remedy =
    claim.source === "inventory"
      ? `Correct ${source}`
      : "Give --server, --subnet or --interface to each kubemoor node-ip in the kubelet's unit, and restart the kubelet";
  if (error) return { reason: "InvalidClaim", message: `${error}. Correct it.` };
  if (internal.length === 0)
    return {
      reason: "NoAddress",
      message: `${source} has no internalIPs. Add them, or run kubemoor node-ip --publish on the node.`,
    };

  const outside = allowedSubnets.length > 0 && internal.find((ip) => !inAnySubnet(ip, allowedSubnets));
  if (outside)
    return {
      reason: "AddressNotAllowed",
      message: `${outside} is outside ${allowedSubnets.join(", ")}. ${remedy}, or widen the controller's --allowed-subnets.`,
    };
  const own = isUninitialised(node) ? [] : internalIps(node.status?.addresses);
  for (const ip of internal.filter((each) => !own.includes(each))) {
    const rivalry = rivalryFor(ip);
    if (rivalry) return { reason: "AddressInUse", message: describeRivalry(node, ip, rivalry, remedy) };
  }
  const unlisted = providedIps(node).find((ip) => !internal.includes(ip) && !external.includes(ip));
  if (unlisted === undefined) return undefined;
  return {
    reason: "NodeIPMismatch",
    message: `The kubelet's --node-ip has ${JSON.stringify(unlisted)}, but ${source} gives ${internal.join(",")}. Change or remove --node-ip.`,
  };
}

/** `remedy` is for a Node that should ask for another address. */
function describeRivalry(node: NodeObject, ip: string, rivalry: Rivalry, remedy: string): string {
  const usualCause = "as happens when VMs each have a NAT link";
  switch (rivalry.kind) {
    case "crowd":
      return `Several Nodes ask for ${ip}, ${usualCause}. ${remedy}.`;
    case "asks":
      return `Node ${rivalry.node} also asks for ${ip}, ${usualCause}. ${remedy}. If that Node is this machine's earlier one, run: kubectl delete node ${rivalry.node}`;
    case "has":
      return `Node ${rivalry.node} also has ${ip}, ${usualCause}. ${remedy}. If that Node is this machine under an earlier name, it stays Ready for a while after a new install, so run: kubectl delete node ${rivalry.node}`;
    case "has and is not ready":
      return `Node ${rivalry.node} has ${ip}, and is not Ready. If it is another machine that will come back, this one needs another address. If it is gone, or was this machine before it was installed again, run: kubectl delete node ${rivalry.node}`;
    case "leaves": {
      const moving = [rivalry.node, ...(isUninitialised(node) ? [] : [node.metadata.name ?? ""])].sort();
      return `Node ${rivalry.node} still has ${ip}, though it now asks for another address. To let it go, run kubectl drain on ${moving.join(" and ")}, and then: ${taintCommand(moving)}`;
    }
  }
}

function providedIps({ metadata }: NodeObject): string[] {
  return (
    metadata.annotations?.[PROVIDED_IP_ANNOTATION]?.split(",", 3).map(
      (text) => storedIp(text.trim()) ?? text.slice(0, 64),
    ) ?? []
  );
}

/** The kubelet's --node-ip goes first in status.addresses, and the other addresses are kept. */
function addressesFor(node: NodeObject, { internal, external }: AddressClaim): NodeAddress[] {
  const provided = providedIps(node);
  const rank = ({ address }: NodeAddress): number =>
    provided.includes(address) ? provided.indexOf(address) : provided.length;
  const hostname = node.status?.addresses?.find(({ type }) => type === "Hostname")?.address ?? node.metadata.name ?? "";
  return [
    ...internal.map((address) => ({ type: "InternalIP", address })),
    ...external.map((address) => ({ type: "ExternalIP", address })),
    { type: "Hostname", address: hostname },
  ].sort((a, b) => rank(a) - rank(b));
}

function internalIps(addresses: readonly NodeAddress[] = []): string[] {
  return addresses.flatMap(({ type, address }) => (type === "InternalIP" && storedIp(address)) || []);
}

/** Returns what a hostNetwork pod is given: the primary address, and then the first of the other family. */
function hostIps(addresses: readonly NodeAddress[] | undefined): string[] {
  const all = internalIps(addresses);
  const firsts = FAMILIES.flatMap((family) => all.find((ip) => familyOf(ip) === family) ?? []);
  return firsts.sort((a, b) => all.indexOf(a) - all.indexOf(b));
}
