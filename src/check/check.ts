// Defines what a check is. all-checks.ts says how to add one.
import type { CheckInputs, ClusterInputs } from "./inputs.js";

/**
 * "todo" is a step of the adoption that is still to come, or a risk that may not apply. Only "failed" changes the exit code.
 * A `detail` is read alone, so it names its object or file. A `remedy` is a whole sentence that fits that cause.
 */
export type CheckResult =
  | { readonly state: "ok" | "not checked"; readonly detail: string }
  | { readonly state: "todo" | "failed"; readonly detail: string; readonly remedy: string };

export interface Check {
  /** Scripts match on the id in `kubemoor check -o json`, so it never changes. */
  readonly id: string;
  run(inputs: CheckInputs): CheckResult | Promise<CheckResult>;
}

export const ok = (detail: string): CheckResult => ({ state: "ok", detail });
export const notChecked = (detail: string): CheckResult => ({ state: "not checked", detail });
export const todo = (detail: string, remedy: string): CheckResult => ({ state: "todo", detail, remedy });
export const failed = (detail: string, remedy: string): CheckResult => ({ state: "failed", detail, remedy });

/** Makes a check that needs the API, and is "not checked" without it. */
export function withCluster(
  id: string,
  run: (cluster: ClusterInputs, inputs: CheckInputs) => ReturnType<Check["run"]>,
): Check {
  return {
    id,
    run: (inputs) =>
      "error" in inputs.cluster
        ? notChecked("the cluster's API cannot be read: the replicas check says why")
        : run(inputs.cluster, inputs),
  };
}
