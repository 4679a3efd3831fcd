import type { Scenario } from "../scenario/scenario.js";

/** Node and the dependencies read others, which are not kubemoor's to promise. LISTEN_* are systemd's socket activation. */
const PROMISED = /^[a-z][a-z-]* (KUBEMOOR_\w+|KUBECONFIG|KUBERNETES_SERVICE_\w+|LISTEN_\w+)$/;

/** The variables that each command has looked up in the scenario's calls so far. */
export function observeVariables(scenario: Scenario): string[] {
  const lookups = scenario.readFile("variables").split("\n");
  return lookups.filter((line) => PROMISED.test(line)).map((line) => line.replace(" ", " reads "));
}
