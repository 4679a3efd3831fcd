import { type Labels, type NodeObject, type ObjectReference, referenceTo } from "../../api/objects.js";
import { canonicalSubnet, FAMILIES, familyOf, storedIp } from "../../base/subnet.js";

const AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler";

/** The Node that a proxy runs on. */
export interface OwnNode {
  readonly metadata: ObjectReference;
  readonly name: string;
  readonly labels: Labels;
  /** At most one for each family, chosen as the kubelet chooses a pod's host IPs. */
  readonly ips: readonly string[];
  readonly podSubnets: readonly string[];
  /** It is about to go, so load balancers should stop using it. */
  readonly isLeaving: boolean;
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
