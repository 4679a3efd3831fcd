import type { NodeObject, ServiceObject } from "../api/objects.js";
import type { BalancerStatus } from "../balancer/status.js";
import type { Endpoint } from "../base/address.js";
import type { Session } from "../kube/session.js";
import type { ProxyStatus } from "../proxy/status.js";
import type { MemberList } from "../replicas/observe/members.js";

/** "todo" is a step of the adoption that is still to come, or a risk that may not apply. Only "failed" changes the exit code. */
export type CheckResult =
  | { readonly state: "ok" | "not checked"; readonly detail: string }
  | { readonly state: "todo" | "failed"; readonly detail: string; readonly remedy: string };

export interface Check {
  readonly id: string;
  run(facts: CheckInputs): CheckResult | Promise<CheckResult>;
}

export interface CheckInputs {
  readonly nodeName: string;
  readonly kubernetesDir: string;
  readonly stateDir: string;
  /** The ports that kubemoor's daemons want. */
  readonly ports: { readonly balancer: readonly Endpoint[]; readonly proxy: readonly Endpoint[] };
  readonly balancer: BalancerStatus | undefined;
  readonly proxy: ProxyStatus | undefined;
  /** Or why the cluster cannot be reached. */
  readonly cluster: ClusterInputs | string;
}

export interface ClusterInputs {
  readonly session: Session;
  readonly memberList: MemberList;
  /** Each is undefined if it may not be read. */
  readonly node: NodeObject | undefined;
  readonly services: readonly ServiceObject[] | undefined;
}

export const ok = (detail: string): CheckResult => ({ state: "ok", detail });
export const notChecked = (detail: string): CheckResult => ({ state: "not checked", detail });
export const todo = (detail: string, remedy: string): CheckResult => ({ state: "todo", detail, remedy });
export const failed = (detail: string, remedy: string): CheckResult => ({ state: "failed", detail, remedy });

export function withCluster(
  id: string,
  run: (cluster: ClusterInputs, facts: CheckInputs) => ReturnType<Check["run"]>,
): Check {
  return {
    id,
    run: (facts) =>
      typeof facts.cluster === "string" ? notChecked("the cluster cannot be reached") : run(facts.cluster, facts),
  };
}

export function clusterIpOf({ services }: ClusterInputs): string | undefined {
  return services?.find(({ metadata }) => metadata.namespace === "default" && metadata.name === "kubernetes")?.spec
    ?.clusterIP;
}
