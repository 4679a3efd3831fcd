import { valueOf } from "../../api/reading.js";
import { listSome } from "../../base/text.js";
import { differencesFromKubeProxy } from "../../proxy/routing/differences.js";
import { type Check, type CheckInputs, ok, todo, withCluster } from "../check.js";

const MAX_NAMED = 10;

/** Where kube-proxy lets traffic past a restriction, kubemoor's proxy does not, and somebody may rely on that traffic. */
export const serviceDifferencesCheck: Check = {
  ...withCluster<CheckInputs>("service-differences", ({ services, nodeObject }) => {
    const differences = differencesFromKubeProxy(valueOf(services), nodeObject.value);
    if (differences.length === 0) return ok("kubemoor's proxy would route every Service as kube-proxy does");
    return todo(
      `kubemoor's proxy would differ from kube-proxy for ${listSome(differences, MAX_NAMED)}`,
      "Before it takes over, look at each with kubemoor explain NAME --proxy kubemoor, and correct what was not meant.",
    );
  }),
  appliesTo: ({ node }) => node.programs("kube-proxy").length > 0,
};
