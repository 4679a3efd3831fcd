// Says which replicas are drained, and what for. It does no I/O.
import { type Containment, containmentInForce, readContainment } from "../api/annotations/containment.js";
import { type Maintenance, readMaintenance } from "../api/annotations/maintenance.js";
import { type ApiServerReplica, isForgotten } from "../api/kubemoor.js";

/** `kubemoor replicas -o json` and `kubemoor nodes -o json` print these. They only ever gain fields. */
export interface DrainInForce {
  readonly name: string;
  readonly address: string;
  /** Both are null for a drain that an operator must end. */
  readonly maintenance: Maintenance | null;
  readonly containment: Containment | null;
}

/** Without the controller, only `named` has the replicas' names. */
export function drainsIn(
  objects: readonly ApiServerReplica[],
  named: readonly { readonly name: string; readonly address: string }[],
): DrainInForce[] {
  return objects
    .filter(({ metadata, spec }) => spec.drained && !isForgotten(metadata))
    .map(({ metadata, spec: { address }, status }) => {
      const maintenance = readMaintenance(metadata) ?? null;
      const name = status?.name ?? maintenance?.node ?? named.find((each) => each.address === address)?.name;
      return { name: name ?? address, address, maintenance, containment: containmentInForce(metadata) ?? null };
    });
}

export function describeDrain({ name, maintenance, containment }: DrainInForce): string {
  if (containment && !maintenance) return `${name} is drained by the controller, because ${containment.reason}`;
  if (!maintenance) return `${name} is drained, until kubemoor undrain ${name}`;
  const { node, stage, since } = maintenance;
  return stage === "shutdown"
    ? `${name} is drained for a shutdown, until it is ready after its next boot`
    : `${name} is drained for maintenance since ${since.replace(/\.\d+/, "")}, until kubemoor maintain ends on ${node}`;
}

/** Gives the replicas that are drained for a webhook, or on trial after that, as the collector takes them. */
export function containedForWebhooks(objects: readonly ApiServerReplica[]): (Containment & { address: string })[] {
  return objects.flatMap(({ metadata, spec: { address, drained } }) => {
    const record = readContainment(metadata);
    return record?.topic === "webhooks" ? { ...record, address, isOnTrial: record.isOnTrial || !drained } : [];
  });
}
