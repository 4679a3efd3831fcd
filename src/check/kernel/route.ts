import { hasRoute } from "../../kernel/route.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";
import { kubernetesServiceIn } from "../../replicas/observe/shared-objects.js";
import { type Check, failed, notChecked, ok, withCluster } from "../check.js";

/** The kernel looks up a route before the nat output hook runs, so a ClusterIP needs one although no packet takes it. */
export const routeCheck: Check = withCluster("route", async ({ services }) => {
  const host = kubernetesServiceIn(services)?.spec?.clusterIP;
  if (!host)
    return notChecked(
      `the ClusterIP of Service default/kubernetes is not known: ${services.unknown ?? "that Service does not exist"}`,
    );
  if (await hasRoute({ host, port: HTTPS_PORT })) return ok(`this host has a route to ClusterIP ${host}`);
  return failed(
    `this host has no route to ClusterIP ${host}, so its programs fail before any rule applies`,
    "Add a default route, or a route for the Service range on any link.",
  );
});
