// A change to the apiservers is over only when every replica has it: flags, CAs, gates and a CRD's fields.
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { installController, widgetCrd } from "../../lab/nodes/controller.js";
import { EVENTUALLY } from "../support/lab.js";
import { CRDS, named, PLANE, useReplicas } from "../support/replicas.js";

const FLAGZ = "--feature-gates=ComponentFlagz=true";
const { lab, run, report, reasons, planeStatus, objects, deleteCrds, startController } = useReplicas({
  flags: [FLAGZ],
});
const all = () => lab.cluster.replicas;
const third = () => all()[2]!;
let controllerConf = "";

async function restoreThird() {
  await third().restart({ flags: [FLAGZ] });
  await lab.cluster.allListed();
}

beforeAll(async () => void (controllerConf = await installController(lab.cluster)));

test("a flag and a CA that differ are named, and a rollout is not over while the replica that lacks it is away", async () => {
  await startController(controllerConf, "--replica-interval=1s");
  onTestFinished(restoreThird);
  const proxyCa = lab.cluster.writeFile("front-proxy-ca.crt", (await lab.cluster.unrelatedPki()).ca);
  await third().restart({
    flags: [`${FLAGZ},ImageVolume=true`, "--event-ttl=2h", `--requestheader-client-ca-file=${proxyCa}`],
  });
  await lab.cluster.allListed();
  expect(named(await report())).toEqual([
    "feature-gates/ImageVolume cp-3",
    "flags/event-ttl cp-3",
    "flags/requestheader-client-ca-file cp-3",
    "client-cas/CN=kubernetes cp-3",
  ]);
  const targets = ["gate/ImageVolume=false", "flag/--event-ttl=60m"];
  expect((await run("wait", ...targets, "--timeout=1ms")).stderr).toMatch(
    /: cp-3 has ImageVolume on; cp-3 has --event-ttl=2h\n/,
  );
  await lab.api.patch(PLANE, { spec: { featureGates: { ImageVolume: false }, flags: { "event-ttl": "1h" } } });
  await expect.poll(reasons, EVENTUALLY).toMatchObject({ SpecSatisfied: "Differs", FlagsAgree: "Differs" });
  expect((await planeStatus()).findings).toContainEqual(
    expect.objectContaining({ message: "--event-ttl=1h does not hold on cp-3" }),
  );

  await lab.cluster.withdraw(third());
  await expect
    .poll(reasons, EVENTUALLY)
    .toMatchObject({ SpecSatisfied: "Differs", FlagsAgree: "ReplicaAway", FeatureGatesAgree: "ReplicaAway" });
  expect(await run("wait", ...targets, "--timeout=1ms")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("cp-3 is unreachable"),
  });
  const waiting = run("wait", ...targets);
  await restoreThird();
  expect(await waiting).toMatchObject({ code: 0 });
  await expect.poll(reasons, EVENTUALLY).toMatchObject({ SpecSatisfied: "Agrees", FlagsAgree: "Agrees" });
  expect((await objects())[2]!.status!.flags).toMatchObject({ "event-ttl": "1h" });
});

test("with no controller, a replica that has stopped is waited for by its Lease", async () => {
  onTestFinished(restoreThird);
  await lab.cluster.withdraw(third());
  expect((await run("wait", "gate/ComponentFlagz", "--timeout=1ms")).stderr).toContain("cp-3 is away");
  expect([(await run("wait", "gate/X=maybe")).code, (await run("wait", "configuration/encryption=12")).code]).toEqual([
    2, 2,
  ]);
});

test("wait crd names a replica that would prune a new field, and accepts every kind of schema", async () => {
  const crd = JSON.parse(JSON.stringify(widgetCrd("fields")));
  const name = crd.metadata.name;
  onTestFinished(() => deleteCrds(/fields\.example\.com$/), 120_000);
  const properties: Record<string, object> = {
    port: { "x-kubernetes-int-or-string": true, anyOf: [{ type: "integer" }, { type: "string" }] },
    pod: { type: "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true },
    sizes: { type: "array", maxItems: 3, items: { type: "integer", minimum: 0, format: "int32" }, default: [1] },
    tags: { type: "object", additionalProperties: { type: "string", nullable: true, enum: ["a"] } },
    rule: { type: "string", maxLength: 9, "x-kubernetes-validations": [{ rule: "self != 'x'", message: "no" }] },
  };
  crd.spec.versions[0].schema.openAPIV3Schema.properties = {
    metadata: { type: "object" },
    spec: { type: "object", required: ["port"], properties },
  };
  await lab.api.create(CRDS, crd);
  for (const each of [name, "controlplanes.kubemoor.io", "nodeinventories.kubemoor.io"])
    expect(await run("wait", `crd/${each}`, "--timeout=20s")).toMatchObject({ code: 0, stderr: "" });

  // A replica on a copy of etcd lags for good.
  const rejoin = await lab.cluster.diverge(third());
  properties.colour = { type: "string" };
  await all()[0]!.request(`${CRDS}/${name}`, "PATCH", { spec: crd.spec });
  const behind = await run("wait", `crd/${name}`, "--timeout=3s", "--server", lab.cluster.servers);
  await rejoin();
  expect(behind).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("has another schema for .spec.colour of Widget v1"),
  });
  expect(await run("wait", `crd/${name}`)).toMatchObject({ code: 0 });
  await lab.cluster.allListed();
});
