// Plans the controller's Deployment. One that Helm or the operator has installed is never changed.
import type { ObjectMeta } from "../../api/objects.js";
import { MINUTE } from "../../base/time/clock.js";
import { buildController } from "../../deploy/manifests.js";
import { CONTROLLER_NAME, NAMESPACE } from "../../deploy/rbac.js";
import type { Installation } from "../../inspect/cluster/installation.js";
import { type ChangePlan, waitUntil } from "../plan.js";
import { type ClusterAction, type ClusterPorts, deletion } from "./actions.js";
import { type ObjectPreview, planApply } from "./objects.js";

const NAME = `Deployment ${NAMESPACE}/${CONTROLLER_NAME}`;
const PATH = `/apis/apps/v1/namespaces/${NAMESPACE}/deployments/${CONTROLLER_NAME}`;
const MANAGED_BY = "app.kubernetes.io/managed-by";
/** Its node may have to pull the image. */
const START_TIMEOUT_MS = 5 * MINUTE;

interface DeploymentRollout {
  readonly metadata: ObjectMeta;
  readonly status?: Partial<
    Record<"observedGeneration" | "replicas" | "updatedReplicas" | "availableReplicas", number>
  >;
}

export function adoptedController(image: string): object {
  const deployment = buildController({ image }) as DeploymentRollout;
  const { metadata } = deployment;
  return { ...deployment, metadata: { ...metadata, labels: { ...metadata.labels, [MANAGED_BY]: "kubemoor" } } };
}

export function isAdopted(controller: Installation["controller"]): boolean {
  return controller?.metadata.labels?.[MANAGED_BY] === "kubemoor";
}

export function planController(
  { controller }: Installation,
  preview: ObjectPreview | undefined,
): ChangePlan<ClusterPorts> {
  if (!preview) return { actions: [] };
  if (controller && !isAdopted(controller)) {
    const { namespace, name } = controller.metadata;
    return {
      actions: [],
      warnings: [`Deployment ${namespace}/${name} already runs the controller, and is left as it is`],
    };
  }
  const applying = planApply(preview);
  const isRunning = applying.length === 0 && controller !== undefined && whyNotRunning(controller) === undefined;
  return { actions: isRunning ? [] : [...applying, AWAIT_CONTROLLER] };
}

export const DELETE_CONTROLLER: ClusterAction = deletion(NAME, PATH);

const AWAIT_CONTROLLER: ClusterAction = {
  summary: `wait for ${NAME}`,
  apply: (ports) => waitUntil(async () => whyNotRunning(await ports.api.get(PATH)), START_TIMEOUT_MS, ports),
};

/** One pod is enough, since a lone node has room for no second. */
function whyNotRunning({ metadata, status = {} }: DeploymentRollout): string | undefined {
  const isNew = status.observedGeneration === metadata.generation && status.updatedReplicas === status.replicas;
  return isNew && status.availableReplicas ? undefined : `${NAME} has no new pod that is ready`;
}
