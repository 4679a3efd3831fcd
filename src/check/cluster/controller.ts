import { valueOf } from "../../api/reading.js";
import { MINUTE } from "../../base/time/clock.js";
import { formatAge } from "../../base/time/duration.js";
import { describeDrain } from "../../replicas/drains-in-force.js";
import { type Check, failed, notChecked, ok, todo, withCluster } from "../check.js";

/** A leader renews its Lease every few seconds by default. This also allows for clocks that differ. */
const GONE_AFTER_MS = 2 * MINUTE;
const MISSED = "so nothing keeps clients off a replica that cannot reach a webhook, or whose etcd has diverged";

export const controllerCheck: Check = withCluster("controller", ({ controller, hasCredentials }, { node }) => {
  if (!hasCredentials) return notChecked("there are no credentials yet, as on a node that has not joined");
  const { leaseRenewedAt, drains } = valueOf(controller);
  const contained = drains.filter(({ containment }) => containment);
  if (contained.length > 0)
    return failed(contained.map(describeDrain).join("; "), "kubemoor replicas gives the remedy.");
  if (leaseRenewedAt === undefined)
    return todo(
      `no kubemoor controller is seen to run, ${MISSED}`,
      "Run kubemoor adopt cluster --controller --image IMAGE.",
    );
  const ageMs = node.observedAt - leaseRenewedAt;
  return ageMs < GONE_AFTER_MS
    ? ok("a kubemoor controller leads")
    : todo(
        `no kubemoor controller has led for ${formatAge(ageMs)}, ${MISSED}`,
        "Look at its pods, or install it with kubemoor adopt cluster --controller --image IMAGE.",
      );
});
