// Says which replicas are drained, and what for. It does no I/O.
import { type Maintenance, readMaintenance } from "../api/annotations/maintenance.js";
import { type ApiServerReplica, isForgotten } from "../api/kubemoor.js";

/** `kubemoor replicas -o json` and `kubemoor nodes -o json` print these. They only ever gain fields. */
export interface DrainInForce {
  readonly name: string;
  readonly address: string;
  /** It is null for a drain that an operator must end. */
  readonly maintenance: Maintenance | null;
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
      return { name: name ?? address, address, maintenance };
    });
}

export function describeDrain({ name, maintenance }: DrainInForce): string {
  if (!maintenance) return `${name} is drained, until kubemoor undrain ${name}`;
  const { node, stage, since } = maintenance;
  return stage === "shutdown"
    ? `${name} is drained for a shutdown, until it is ready after its next boot`
    : `${name} is drained for maintenance since ${since.replace(/\.\d+/, "")}, until kubemoor maintain ends on ${node}`;
}
