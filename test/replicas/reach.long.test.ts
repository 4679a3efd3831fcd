// A replica that is ready and cannot reach what the others can: how it is named, and how the controller keeps clients off it.
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { AGGREGATED_API, CONVERTED, GUARDED, podTemplate, writeThrough } from "../../lab/cluster/webhooks.js";
import { GoClient } from "../../lab/peers/go-client.js";
import { sleep, waitFor } from "../../lab/wait.js";
import { during, GUARD, SLOWLY, useGuardedWrites } from "../support/guarded-writes.js";
import { EVENTUALLY } from "../support/lab.js";
import { named, PLANE, REPLICAS } from "../support/replicas.js";

const { lab, setUp, all, third, run, report, reasons, drained, drainEvents, untilEqual, startController } =
  useGuardedWrites();
const withPolicy = (failurePolicy: string) =>
  JSON.stringify({ webhooks: [{ name: "guard.example.com", failurePolicy }] });

// A validating webhook is called only for a valid object, which --probe gets by copying one.
beforeAll(async () => void (await third().request(GUARDED, "POST", podTemplate())));

describe("kubemoor replicas", () => {
  test("names a webhook that --probe cannot make the replicas call", async () => {
    const rules = [
      { apiGroups: [""], apiVersions: ["v1"], resources: ["replicationcontrollers"], operations: ["CREATE"] },
    ];
    await during(setUp.webhooks.guard("Validating", "unused.example.com", { rules }));
    const { code, topics } = await report("--probe");
    expect([code, topics.find(({ topic }) => topic === "webhooks")!.unknown]).toEqual([
      0,
      [expect.stringContaining("no write that calls validating unused.example.com, so")],
    ]);
  });

  test("names the replica and the webhook, with traffic or with --probe, and only while the fault lasts", async () => {
    await during(setUp.webhooks.guard("Mutating", "open.example.com", { failurePolicy: "Ignore" }));
    const repair = await during(setUp.webhooks.cutOff([third()]));
    const wanted = ["webhooks/mutating open.example.com cp-3", `webhooks/${GUARD} cp-3`];
    await expect.poll(async () => named(await report("--probe")).sort(), EVENTUALLY).toEqual(wanted);
    const quiet = await report();
    expect([quiet.code, quiet.topics.find(({ topic }) => topic === "webhooks")!.unknown[0]]).toEqual([
      0,
      expect.stringMatching(/^cp-3 alone has failed .* --probe/),
    ]);

    const stop = await during(writeThrough(all()));
    expect(named(await report()).sort()).toEqual(wanted);
    expect((await run("replicas")).stdout).toMatch(
      /validating guard.example.com +reaches it +reaches it +fails\n.*\n +Remedy: Repair that node/,
    );
    await stop();
    await repair();
    expect(await report("--probe")).toMatchObject({ code: 0 });
    expect((await lab.api.list(GUARDED)).items).toHaveLength(1);
  });

  test("names a conversion webhook", async () => {
    await during(setUp.webhooks.convert());
    for (const replica of all())
      await waitFor("a conversion", async () => (await replica.request(CONVERTED.path)).status === 200);
    const finding = `webhooks/conversion ${CONVERTED.crd} cp-3`;
    const repair = await during(setUp.webhooks.cutOff([third()]));
    const reading = setInterval(() => all().forEach((replica) => void replica.request(`${CONVERTED.path}/one`)), 200);
    expect(named(await report().finally(() => clearInterval(reading)))).toEqual([finding]);
    await repair();
    await during(setUp.webhooks.cutOff([third()], "drop"));
    expect(named(await report("--probe"))).toContain(finding);
  });

  test("blames the webhook when it is down for all, and nothing when it refuses on purpose", async () => {
    await during(writeThrough(all()));
    const repair = await during(setUp.webhooks.cutOff(all()));
    expect((await report("--probe")).findings).toMatchObject([
      { subject: GUARD, remedy: expect.stringContaining("no drain would help") },
    ]);
    await repair();
    setUp.webhooks.refusesWith = 503;
    onTestFinished(() => void (setUp.webhooks.refusesWith = undefined));
    expect(named(await report("--probe"))).toEqual([]);
  });
});

describe("the controller", () => {
  test("drains nobody when all fail, when writes are refused on purpose, when only one gets writes, or for an aggregated API", async () => {
    await startController(setUp.controllerConf, "--replica-interval=1s");
    const ROUNDS_MS = 7000;
    const stopThird = await during(writeThrough([third()]));
    let repair = await during(setUp.webhooks.cutOff([third()]));
    await sleep(ROUNDS_MS);
    await repair();
    await sleep(2500);
    const stopOthers = await during(writeThrough(all().slice(0, 2)));
    for (let flap = 0; flap < 2; flap++) {
      repair = await during(setUp.webhooks.cutOff(all()));
      await sleep(ROUNDS_MS / 2);
      await repair();
      await sleep(1500);
    }
    setUp.webhooks.refusesWith = 503;
    await sleep(ROUNDS_MS);
    setUp.webhooks.refusesWith = undefined;
    await Promise.all([stopThird(), stopOthers()]);

    await during(setUp.webhooks.aggregate());
    expect(await run("wait", `apiservice/${AGGREGATED_API}`)).toMatchObject({ code: 0 });
    await during(setUp.webhooks.cutOff([third()]));
    await expect.poll(reasons, SLOWLY).toMatchObject({ AggregatedAPIsReachable: "Differs" });
    expect((await report()).findings).toContainEqual(
      expect.objectContaining({
        subject: AGGREGATED_API,
        replicas: ["cp-3"],
        remedy: expect.stringContaining("A drain does not help"),
      }),
    );
    await sleep(3000);
    expect([await drained(), await drainEvents()]).toEqual([[], []]);
  });

  test("reports a replica that fails with nothing to compare, and drains it once --probe has shown the others", async () => {
    await startController(setUp.controllerConf, "--replica-interval=1s");
    await lab.cluster.kubectl([
      "patch",
      "validatingwebhookconfiguration",
      "guard.example.com",
      "--patch",
      withPolicy("Ignore"),
    ]);
    await during(() =>
      lab.cluster.kubectl([
        "patch",
        "validatingwebhookconfiguration",
        "guard.example.com",
        "--patch",
        withPolicy("Fail"),
      ]),
    );
    await during(writeThrough([third()]));
    await during(setUp.webhooks.cutOff([third()], "drop"));
    await expect.poll(reasons, SLOWLY).toMatchObject({ WebhooksReachable: "Differs" });
    expect(await drained()).toEqual([]);
    expect(named(await report("--probe"))).toEqual([`webhooks/${GUARD} cp-3`]);
    await expect.poll(drained, EVENTUALLY).toEqual(["cp-3"]);
  });

  test("counts an operator's drain, leaves it alone, and ends its own when it is turned off", async () => {
    const controller = await startController(setUp.controllerConf, "--replica-interval=1s");
    await lab.api.patch(`${REPLICAS}/${all()[0]!.ip}`, { spec: { drained: true } });
    await during(writeThrough(all()));
    await during(setUp.webhooks.cutOff([third()]));
    await expect
      .poll(() => controller.stderr, EVENTUALLY)
      .toMatch(/cp-3 is not drained, although .* only a minority of the 3 replicas/);
    await run("undrain", "cp-1");
    await expect.poll(drained, EVENTUALLY).toEqual(["cp-3"]);
    await lab.api.patch(PLANE, { spec: { containment: false } });
    await expect.poll(drained, EVENTUALLY).toEqual([]);
    await lab.api.patch(PLANE, { spec: { containment: true } });
    await expect.poll(drained, EVENTUALLY).toEqual(["cp-3"]);
    expect(await run("drain", "cp-3")).toMatchObject({ code: 0 });
    await lab.api.patch(PLANE, { spec: { containment: false } });
    await sleep(3000);
    expect(await drained()).toEqual(["cp-3"]);
  });

  test(
    "moves busy clients off a replica whose etcd has diverged, until that has rejoined",
    { timeout: 300_000 },
    async () => {
      const { cluster } = lab;
      const controller = await startController(setUp.controllerConf);
      // The clients must be on the copy before the controller has seen it.
      controller.signal("SIGSTOP");
      const rejoin = await cluster.diverge(third());
      const balancer = await lab.balancer(["--kubeconfig", lab.kubeletConf, "--server", cluster.servers], {
        host: third().host,
      });
      await balancer.until("the copy to be in use", ({ replicas }) =>
        replicas.some(({ inUse, name }) => inUse && name === "cp-3"),
      );
      const client = await GoClient.start(cluster, third().host, cluster.kubeconfigThrough(balancer.address));
      onTestFinished(() => client.stop());
      expect(client.replica?.name).toBe("cp-3");
      controller.signal("SIGCONT");

      await expect.poll(() => client.replica?.name, SLOWLY).not.toBe("cp-3");
      expect(await drainEvents()).toEqual([expect.stringContaining("cp-3 is drained because its etcd has diverged")]);
      await rejoin();
      await expect.poll(drained, SLOWLY).toEqual([]);
      await untilEqual();
    },
  );

  test("drains nobody through a rolling upgrade under guarded writes", { timeout: 300_000 }, async () => {
    await startController(setUp.controllerConf, "--replica-interval=1s");
    await during(writeThrough(all()));
    for (const version of ["1.33", undefined])
      for (const replica of all().slice(1)) {
        await replica.restart({ version });
        await sleep(3000);
      }
    expect(await drainEvents()).toEqual([]);
  });
});
