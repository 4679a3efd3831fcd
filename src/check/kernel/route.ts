import { valueOf } from "../../api/reading.js";
import { failed, ok, withCluster } from "../check.js";

/** The kernel looks up a route before the nat output hook runs, so a ClusterIP needs one although no packet takes it. */
export const routeCheck = withCluster("route", ({ clusterIp }, { kernel }) => {
  const ip = valueOf(clusterIp);
  if (kernel.hasRouteToClusterIp) return ok(`this host has a route to ClusterIP ${ip}`);
  return failed(
    `this host has no route to ClusterIP ${ip}, so its programs fail before any rule applies`,
    "Add a default route, or a route for the Service range on any link.",
  );
});
