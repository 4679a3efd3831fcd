// Defines what a check is. all-checks.ts says how to add one.
import type { Reading } from "../api/reading.js";
import { messageOf } from "../base/errors.js";
import type { EtcdMember } from "../inspect/cluster/etcd.js";
import type { Inspection, NodeCluster } from "../inspect/inspection.js";
import type { ObservedNeighbours } from "../inspect/node/neighbours.js";

export interface CheckInputs extends Inspection {
  readonly neighbours: ObservedNeighbours;
  /** Only root on a control-plane node can ask etcd. */
  readonly etcd: Reading<readonly EtcdMember[]> | undefined;
}

/**
 * "todo" is a step of the adoption that is still to come, or a risk that may not apply. Only "failed" changes the exit code.
 * A `detail` is read alone, so it names its object or file. A `remedy` is a whole sentence that fits that cause.
 */
export type CheckResult =
  | { readonly state: "ok" | "not checked"; readonly detail: string }
  | { readonly state: "todo" | "failed"; readonly detail: string; readonly remedy: string };

/** A check does no I/O. One that throws, as `valueOf` does for a fact that could not be read, is "not checked". */
export interface Check<Inputs = CheckInputs> {
  /** Scripts match on the id in `kubemoor check -o json`, so it never changes. */
  readonly id: string;
  /** A node for which this is false has no such row. */
  appliesTo?(inputs: Inputs): boolean;
  run(inputs: Inputs): CheckResult;
}

export const ok = (detail: string): CheckResult => ({ state: "ok", detail });
export const notChecked = (detail: string): CheckResult => ({ state: "not checked", detail });
export const todo = (detail: string, remedy: string): CheckResult => ({ state: "todo", detail, remedy });
export const failed = (detail: string, remedy: string): CheckResult => ({ state: "failed", detail, remedy });

/** Makes a check that needs the API, and is "not checked" without it. */
export function withCluster<Inputs extends Inspection = Inspection>(
  id: string,
  run: (cluster: NodeCluster, inputs: Inputs) => CheckResult,
): Check<Inputs> {
  return {
    id,
    run: (inputs) =>
      inputs.cluster
        ? run(inputs.cluster, inputs)
        : notChecked("the cluster's API cannot be read: the replicas check says why"),
  };
}

export function runCheck<Inputs>(check: Check<Inputs>, inputs: Inputs): CheckResult {
  try {
    return check.run(inputs);
  } catch (error) {
    return notChecked(messageOf(error));
  }
}

/** Words the results that are in one of these states, each as its cause and then its remedy. */
export function describeResults(results: readonly CheckResult[], ...states: CheckResult["state"][]): string[] {
  return results.flatMap((each) =>
    "remedy" in each && states.includes(each.state) ? `${each.detail}. ${each.remedy}` : [],
  );
}
