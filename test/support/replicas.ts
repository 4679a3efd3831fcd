// What the tests of `kubemoor replicas` and of the controller share.
import { beforeAll, expect, onTestFinished } from "vitest";
import type { ClusterOptions } from "../../lab/cluster/cluster.js";
import { unlessMissing } from "../../lab/cluster/services.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { waitFor } from "../../lab/wait.js";
import type { ApiServerReplica, ControlPlane } from "../../src/api/kubemoor.js";
import type { Cluster as Api } from "../../src/client/index.js";
import type { Report } from "../../src/replicas/report.js";
import { kubemoor, useCluster } from "./lab.js";

export const CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
export const PLANE = "/apis/kubemoor.io/v1/controlplanes/cluster";
export const REPLICAS = "/apis/kubemoor.io/v1/apiserverreplicas";
const EVENTS = "/api/v1/namespaces/default/events";

export const named = ({ findings }: Report) =>
  findings.map(({ topic, subject, replicas }) => `${topic}/${subject} ${replicas}`.trim());

export function useReplicas(options?: ClusterOptions) {
  const lab = Object.assign(useCluster(options), { api: undefined as unknown as Api, admin: "" });
  beforeAll(async () => {
    lab.api = await lab.cluster.connect();
    lab.admin = lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address });
    await lab.api.create("/api/v1/namespaces/default/serviceaccounts", { metadata: { name: "default" } });
  });

  const run = (...args: string[]) => kubemoor(lab.hub, args, { KUBECONFIG: lab.admin });
  async function report(...flags: string[]) {
    const { code, stdout, stderr } = await run("replicas", "-o", "json", ...flags);
    expect(stderr).toBe("");
    return { code, ...(JSON.parse(stdout) as Report) };
  }
  const planeStatus = async () => (await lab.api.get<ControlPlane>(PLANE)).status!;
  const reasons = async () =>
    Object.fromEntries((await planeStatus()).conditions.map(({ type, reason }) => [type, reason]));
  const events = async (fieldSelector: string) =>
    (await lab.api.list<{ message: string }>(EVENTS, { fieldSelector })).items.map(({ message }) => message);
  const objects = async () => (await lab.api.list<ApiServerReplica>(REPLICAS)).items;
  /** Replicas learn of a change one by one, so a clean-up ends by waiting until none of them differs. */
  const untilEqual = () => waitFor("the replicas to be equal again", async () => (await report()).ok);

  async function deleteCrds(group: RegExp) {
    const matching = async () =>
      (await lab.api.list(CRDS)).items.map(({ metadata }) => metadata!.name!).filter((name) => group.test(name));
    for (const name of await matching()) await lab.api.delete(`${CRDS}/${name}`).catch(unlessMissing);
    await waitFor("the CRDs to go", async () => (await matching()).length === 0);
    await untilEqual();
  }

  /** The next test's controller finds no spec, status or Event of this one. */
  async function startController(kubeconfig: string, ...flags: string[]) {
    const controller = lab.hub.spawn([...KUBEMOOR, "controller", "--kubeconfig", kubeconfig, ...flags]);
    onTestFinished(async () => {
      await controller.stop("SIGTERM");
      for (const path of [PLANE, REPLICAS, EVENTS]) await lab.api.delete(path).catch(unlessMissing);
    });
    await controller.until("the ControlPlane", async () => (await planeStatus()).readyReplicas === 3);
    return controller;
  }

  return { lab, run, report, planeStatus, reasons, events, objects, untilEqual, deleteCrds, startController };
}
