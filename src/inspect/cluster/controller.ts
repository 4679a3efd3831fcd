// Reads whether kubemoor's controller runs, and what it has drained, as far as a kubelet may.
import { hasStatusCode } from "../../api/errors.js";
import { type ApiServerReplica, REPLICAS } from "../../api/kubemoor.js";
import type { LeaseObject } from "../../api/objects.js";
import { type Reading, readingOf } from "../../api/reading.js";
import { CONTROLLER_LEASE } from "../../controller/settings.js";
import type { ApiClient } from "../../kube/api-client.js";
import { leasePath } from "../../kube/own-objects.js";
import { type DrainInForce, drainsIn } from "../../replicas/drains-in-force.js";
import { listIfAllowed } from "../../replicas/observe/shared-objects.js";

export interface ObservedController {
  /** A cluster in which no controller has ever led has none. The permission to read it comes with the controller's own. */
  readonly leaseRenewedAt: number | undefined;
  readonly drains: readonly DrainInForce[];
}

export function observeController(api: ApiClient): Promise<Reading<ObservedController>> {
  const read = async (): Promise<ObservedController> => {
    const [lease, { value: drained = [] }] = await Promise.all([
      api
        .get<LeaseObject>(leasePath(CONTROLLER_LEASE))
        .catch((error: unknown) => (hasStatusCode(error, 403, 404) ? undefined : Promise.reject(error))),
      listIfAllowed<ApiServerReplica>(api, REPLICAS, { fieldSelector: "spec.drained=true" }),
    ]);
    const renewTime = lease?.spec?.renewTime;
    return { leaseRenewedAt: renewTime ? Date.parse(renewTime) : undefined, drains: drainsIn(drained, []) };
  };
  return readingOf(read());
}
