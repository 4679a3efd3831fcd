import { afterAll, beforeAll, onTestFinished } from "vitest";
import { Webhooks } from "../../lab/cluster/webhooks.js";
import { installController } from "../../lab/nodes/controller.js";
import { EVENTUALLY } from "./lab.js";
import { useReplicas } from "./replicas.js";

export const GUARD = "validating guard.example.com";
export const SLOWLY = { ...EVENTUALLY, timeout: 60_000, interval: 250 };

/** Starts a control plane with a webhook that guards some writes, and with the controller's permissions. */
export function useGuardedWrites() {
  const replicas = useReplicas();
  const { lab, objects, events } = replicas;
  const setUp = { webhooks: undefined as unknown as Webhooks, controllerConf: "" };
  beforeAll(async () => {
    setUp.webhooks = await Webhooks.start(lab.cluster);
    await setUp.webhooks.guard("Validating", "guard.example.com");
    setUp.controllerConf = await installController(lab.cluster);
  });
  afterAll(() => setUp.webhooks?.close());
  return {
    ...replicas,
    setUp,
    all: () => lab.cluster.replicas,
    third: () => lab.cluster.replicas[2]!,
    drained: async () => (await objects()).filter(({ spec }) => spec.drained).map(({ status }) => status?.name),
    drainEvents: () => events("involvedObject.kind=APIServerReplica"),
  };
}

/** What a test sets up is undone when it ends, or sooner by the function returned. */
export async function during(setUp: Promise<() => Promise<unknown>> | (() => Promise<unknown>)) {
  const undo = await setUp;
  onTestFinished(async () => void (await undo()), 120_000);
  return undo;
}
