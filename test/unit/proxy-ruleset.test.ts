import fc from "fast-check";
import { expect, test } from "vitest";
import { baseObjects } from "../../src/proxy/nftables/base-chains.js";
import { DesiredRuleset } from "../../src/proxy/nftables/desired-ruleset.js";
import { frontendObjects } from "../../src/proxy/nftables/frontend-objects.js";
import { element, type NftObject } from "../../src/proxy/nftables/objects.js";
import { renderChanges, renderWhole } from "../../src/proxy/nftables/script.js";
import type { Frontend } from "../../src/proxy/routing/frontends.js";
import { Plan } from "../../src/proxy/routing/plan.js";
import { readNode } from "../../src/proxy/watch/node.js";
import { BASE_INPUTS, clusterChange, ClusterModel, NftablesModel, NODE } from "../support/proxy-model.js";
import { SEEDED } from "../support/scratch.js";

const TABLE = "ip kubemoor_proxy";

function rulesetOf(objects: readonly NftObject[]) {
  const ruleset = new DesiredRuleset();
  ruleset.replace([], objects);
  return ruleset;
}

function kernelWith(objects: readonly NftObject[]) {
  const kernel = new NftablesModel();
  kernel.apply(renderWhole(4, objects));
  return kernel;
}

test.each([
  [`delete element ${TABLE} hairpins {\n10.0.0.1 . 10.0.0.1 }`, "no such element"],
  [`delete chain ${TABLE} absent`, "no such chain"],
  [`delete chain ${TABLE} refuse`, "resource busy"],
  [`delete map ${TABLE} fronts`, "resource busy"],
  [`add rule ${TABLE} refuse ip saddr @absent drop`, "no such set"],
  [`add element ${TABLE} fronts {\n10.96.0.1 . tcp . 80 : goto absent }`, "no such chain"],
  [`add element ${TABLE} nodeports {\ntcp . 1 : drop,\ntcp . 1 : accept }`, "another value"],
])("the model refuses the whole of a transaction with %j", (command, why) => {
  const kernel = kernelWith(baseObjects(4, BASE_INPUTS));
  const before = kernel.save();
  expect(() => kernel.apply([`flush chain ${TABLE} witness`, command])).toThrow(why);
  expect(kernel.tables).toEqual(before);
});

test("the checksum depends on the objects, and not on their order, repeats or history", () => {
  const entry = (key: number, value = "drop") => element(4, "fronts", String(key), value);
  const keys = fc.array(fc.nat(9));
  const property = fc.property(keys, keys, (kept, removed) => {
    const ruleset = rulesetOf([...removed, ...kept].map((key) => entry(key)));
    ruleset.replace(
      removed.map((key) => entry(key)),
      [],
    );
    const distinct = [...new Set(kept)].sort().map((key) => entry(key));
    expect(ruleset.checksum).toBe(rulesetOf(distinct).checksum);
    expect(rulesetOf([...distinct, entry(10)]).checksum).not.toBe(ruleset.checksum);
    expect(rulesetOf([entry(10, "accept")]).checksum).not.toBe(rulesetOf([entry(10)]).checksum);
  });
  fc.assert(property, SEEDED);
});

test("the kernel accepts each batch of differences, and they add up to the whole ruleset", () => {
  const objectsOf = (frontend?: Frontend) => (frontend ? frontendObjects(frontend, NODE) : []);
  const batches = fc.array(fc.array(clusterChange, { minLength: 1, maxLength: 4 }), { minLength: 6, maxLength: 12 });
  const property = fc.property(batches, (all) => {
    const [cluster, plan] = [new ClusterModel(), new Plan(readNode({ metadata: { name: NODE } }), [4])];
    const desired = rulesetOf(baseObjects(4, BASE_INPUTS));
    const kernel = kernelWith(desired.takeAll());
    for (const batch of all) {
      for (const change of batch) cluster.apply(change, plan);
      for (const { before, after } of plan.recompute().changes) desired.replace(objectsOf(before), objectsOf(after));
      kernel.apply(renderChanges(desired.takeChanges()));
    }
    expect(desired.takeChanges()).toEqual([]);
    expect(kernel.tables).toEqual(kernelWith(desired.takeAll()).tables);
  });
  fc.assert(property, { ...SEEDED, numRuns: 30 });
});
