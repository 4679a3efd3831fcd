import { isLoopback, parseServer } from "../../base/address.js";
import { type Check, type CheckResult, notChecked, ok, todo, withCluster } from "../check.js";
import { configurationIn, describeConfigMap, type EmbeddedFile, KUBEADM_CONFIG, readEmbedded } from "./config-maps.js";

/** kubeadm writes this address into admin.conf on a new control-plane node, and into kube-proxy's kubeconfig at each upgrade. */
export const controlPlaneEndpointCheck: Check = withCluster("control-plane-endpoint", async ({ session }) => {
  const { value, unknown } = await readEmbedded(session.api, KUBEADM_CONFIG);
  return unknown === undefined ? judgeControlPlaneEndpoint(value) : notChecked(unknown);
});

export function judgeControlPlaneEndpoint(config: EmbeddedFile | null): CheckResult {
  if (!config) return notChecked(`${describeConfigMap(KUBEADM_CONFIG)} is missing, as is usual without kubeadm`);
  const { controlPlaneEndpoint } = configurationIn(config);
  const detail = `kubeadm's controlPlaneEndpoint is ${controlPlaneEndpoint || "not set"}`;
  return controlPlaneEndpoint && isLoopback(parseServer(controlPlaneEndpoint).host)
    ? ok(detail)
    : todo(detail, "Run kubemoor adopt cluster.");
}
