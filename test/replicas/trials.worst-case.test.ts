// A drained replica gets no writes, so the controller tries it again, after minutes.
import { expect, onTestFinished, test } from "vitest";
import { writeThrough } from "../../lab/cluster/webhooks.js";
import { GoClient } from "../../lab/peers/go-client.js";
import { readContainment } from "../../src/api/annotations/containment.js";
import { during, GUARD, SLOWLY, useGuardedWrites } from "../support/guarded-writes.js";
import { EVENTUALLY, kubemoor } from "../support/lab.js";

const { lab, setUp, all, third, run, reasons, objects, drained, drainEvents, startController } = useGuardedWrites();

test(
  "moves busy clients off a replica that alone fails a webhook, tries it again, and records all of that",
  { timeout: 300_000 },
  async () => {
    const { cluster } = lab;
    await startController(setUp.controllerConf);
    await lab.api.create("/api/v1/nodes", { metadata: { name: "node" } });
    // A balancer prefers the replica on its own host.
    const flags = ["--kubeconfig", lab.kubeletConf, "--service-ip", cluster.serviceIp];
    const balancer = await lab.balancer(flags, { host: third().host });
    await balancer.untilHealthy(3);
    await balancer.until("the rule", ({ serviceIp }) => serviceIp?.target === third().address);
    const clients = await Promise.all([
      GoClient.start(cluster, third().host, cluster.kubeconfigThrough(balancer.address)),
      GoClient.start(
        cluster,
        await cluster.network.addPod(third().host),
        cluster.kubeconfig({ server: cluster.serviceAddress }),
      ),
    ]);
    onTestFinished(async () => void (await Promise.all(clients.map((each) => each.stop()))));
    expect(clients.map(({ replica }) => replica?.name)).toEqual(["cp-3", "cp-3"]);

    await during(writeThrough(all().slice(0, 2)));
    const stop = await during(writeThrough([third()]));
    const repair = await during(setUp.webhooks.cutOff([third()]));
    await expect.poll(() => clients.map(({ replica }) => replica?.name), SLOWLY).not.toContain("cp-3");
    await stop();
    const reason = `it alone cannot reach the webhook ${GUARD}`;
    expect(await drainEvents()).toEqual([`cp-3 is drained because ${reason}, and gets a trial in 1m`]);
    await expect.poll(reasons, EVENTUALLY).toMatchObject({ WebhooksReachable: "Differs" });
    expect(await run("replicas")).toMatchObject({
      code: 1,
      stdout: expect.stringContaining(`cp-3 is drained by the controller, because ${reason}`),
    });
    expect((await kubemoor(lab.hub, ["check", "--kubeconfig", lab.kubeletConf])).stdout).toMatch(
      /failed +controller +cp-3 is drained/,
    );

    await expect.poll(drained, { ...SLOWLY, timeout: 120_000 }).toEqual([]);
    await during(writeThrough([third()]));
    await expect.poll(drainEvents, SLOWLY).toContainEqual(expect.stringContaining("gets a trial in 2m"));
    await repair();
    await expect.poll(drained, SLOWLY).toEqual([]);
    expect((await objects()).map(({ metadata }) => readContainment(metadata))).toEqual([
      undefined,
      undefined,
      undefined,
    ]);
    await expect
      .poll(async () => (await run("history")).stdout, SLOWLY)
      .toMatch(
        new RegExp(
          `cp-3 was drained for \\w+ by the controller, because ${reason}\n +Only node recorded it. node left it, and \\d+ connections were reset`,
        ),
      );
    expect((await run("history")).stdout).toMatch(/WebhooksReachable (was|has been) false/);
  },
);
