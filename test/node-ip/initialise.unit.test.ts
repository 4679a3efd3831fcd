import { expect, test } from "vitest";
import type { NodeObject } from "../../src/api/objects.js";
import { decide, heldBy, UNINITIALIZED } from "../../src/node-init/decide.js";

const inventory = (ip: string) => ({ metadata: {}, spec: { internalIPs: [ip] } });
const alone = { allowedSubnets: [], holdersOf: () => [] };
const node = (providerID: string, type: string, isTainted = false): NodeObject => ({
  metadata: { name: "a" },
  spec: { providerID, taints: isTainted ? [{ key: UNINITIALIZED, effect: "NoSchedule" }] : [] },
  status: { addresses: [{ type, address: "10.0.0.1" }], conditions: [{ type: "AddressesAssigned", status: "False" }] },
});

test.each(["InternalIP", "ExternalIP"])("another provider's running Node with an %s is left alone", (type) => {
  expect(decide(node("cloud://a", type), inventory("10.0.0.2"), alone)).toBeUndefined();
});

test("a providerID that the kubelet set stays, and the Node is marked as ours", () => {
  const decision = decide(node("metal://a", "InternalIP", true), inventory("10.0.0.2"), alone);
  expect(decision).toMatchObject({ providerId: undefined, removesTaint: true, addsAnnotation: true });
});

test("a Node that is being moved lets go of its old address, so two can swap", () => {
  expect(heldBy(node("kubemoor://a", "InternalIP", true), inventory("10.0.0.2"))).toEqual(["10.0.0.2"]);
});
