import fc from "fast-check";
import { expect, test } from "vitest";
import type { NodeObject } from "../../src/api/objects.js";
import { AddressHolders, type AddressUse } from "../../src/node-init/address-holders.js";
import { addressUseOf, decide, UNINITIALIZED } from "../../src/node-init/decide.js";
import { SEEDED } from "../support/scratch.js";

const inventory = (ip: string) => ({ metadata: {}, spec: { internalIPs: [ip] } });
const alone = { allowedSubnets: [], rivalryFor: () => undefined };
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
  const use = addressUseOf(node("kubemoor://a", "InternalIP", true), inventory("10.0.0.2"));
  expect(use).toMatchObject({ has: [], wants: ["10.0.0.2"] });
});

test("a change names every other Node whose reason for waiting it changes", () => {
  const ips = fc.subarray(["x", "y"]);
  const use = fc.option(fc.record({ has: ips, wants: ips, isReady: fc.boolean() }), { nil: undefined });
  const property = fc.property(fc.array(fc.tuple(fc.constantFrom(..."abcde"), use), { maxLength: 30 }), (changes) => {
    const [holders, uses] = [new AddressHolders(), new Map<string, AddressUse | undefined>()];
    const reasonsOf = (name: string) => {
      const { has = [], wants = [] } = uses.get(name) ?? {};
      return JSON.stringify(wants.filter((ip) => !has.includes(ip)).map((ip) => holders.rivalryFor(ip, name)));
    };
    for (const [changed, next] of changes) {
      const before = [..."abcde"].map((name) => [name, reasonsOf(name)] as const);
      uses.set(changed, next);
      const told = [changed, ...holders.set(changed, next)];
      expect(before.filter(([name, reasons]) => reasons !== reasonsOf(name) && !told.includes(name))).toEqual([]);
    }
  });
  fc.assert(property, { ...SEEDED, numRuns: 300 });
});

test("a deletion among 200 Nodes that ask for one address, or among Nodes that have their own, concerns no other", () => {
  const holders = new AddressHolders();
  holders.set("first", { has: ["10.0.2.15"], wants: ["10.0.2.15"], isReady: true });
  for (let index = 0; index < 200; index++) {
    holders.set(`nat-${index}`, { has: [], wants: ["10.0.2.15"], isReady: false });
    holders.set(`own-${index}`, { has: [`10.1.0.${index}`], wants: [`10.1.0.${index}`], isReady: true });
  }
  expect(["first", "nat-0", "nat-1", "own-0"].flatMap((name) => holders.set(name, undefined))).toEqual([]);
  expect(holders.rivalryFor("10.0.2.15", "nat-7")).toEqual({ kind: "crowd" });
});
