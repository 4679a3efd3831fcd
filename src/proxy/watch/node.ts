import { type Labels, type NodeObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import { canonicalSubnet, FAMILIES, familyOf, storedIp } from "../../base/subnet.js";

const AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler";

/** An OwnNode is what the proxy needs of the Node on which it runs. */
export interface OwnNode {
  readonly metadata: ObjectReference;
  readonly name: string;
  readonly labels: Labels;
  /** There is at most one IP for each family, chosen as the kubelet chooses a pod's hostIPs. */
  readonly ips: readonly string[];
  readonly podSubnets: readonly string[];
  /** The Node is being deleted or scaled down, so load balancers should stop using it. */
  readonly isLeaving: boolean;
  /** No Node of this name has been seen. */
  readonly isMissing?: true;
}

export function readNode({ metadata, spec, status }: NodeObject): OwnNode {
  const ips = ["InternalIP", "ExternalIP"].flatMap((wanted) =>
    (status?.addresses ?? []).flatMap(({ type, address }) => (type === wanted && storedIp(address)) || []),
  );
  return {
    metadata: referenceTo(metadata),
    name: metadata.name ?? "",
    labels: metadata.labels ?? {},
    ips: FAMILIES.flatMap((family) => ips.find((ip) => familyOf(ip) === family) ?? []),
    podSubnets: (spec?.podCIDRs ?? []).flatMap((subnet) => canonicalSubnet(subnet) ?? []),
    isLeaving: Boolean(metadata.deletionTimestamp || spec?.taints?.some(({ key }) => key === AUTOSCALER_TAINT)),
  };
}

export function ipsOf({ status }: NodeObject): string[] {
  return status?.addresses?.flatMap(({ address }) => storedIp(address) ?? []) ?? [];
}
