// What takes minutes to show: a proxy that stays down, and a restore of etcd on kubeadm's default cluster.
import { expect, onTestFinished, test } from "vitest";
import { LabService, remote, SERVICES } from "../../lab/cluster/services.js";
import { sleep } from "../../lab/wait.js";
import { MINUTE } from "../../src/base/time/clock.js";
import { startStockProxy, untilKubeProxyIsDisarmed } from "../support/kube-proxy.js";
import { EVENTUALLY, kubemoor } from "../support/lab.js";
import { at, R0, R1, reaches, useSites } from "../support/proxy.js";

const lab = useSites({ replicas: 3 });
const WITHIN_2_MINUTES = { timeout: 2 * MINUTE, interval: 500 };
const status = () => kubemoor(lab.site.node, ["status", "proxy"]);

test("after a take-over, five minutes with no proxy lose no connection, and a working kube-proxy then wins", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const sites = [
    [lab.site, "nftables"],
    [lab.twin, "iptables"],
  ] as const;
  const proxies = [];
  for (const [site, mode] of sites) {
    const stock = await startStockProxy(site.node, lab.flags, mode);
    proxies.push(await lab.proxy(["--proxy-mode", mode], site));
    await stock.stop("SIGTERM");
    await untilKubeProxyIsDisarmed(proxies.at(-1)!);
  }
  await web.setEndpoints([remote(1)]);
  for (const [{ from }] of sites) await reaches(from.pod, at(web), [R1]);

  const stops = await Promise.all(
    sites.flatMap(([{ from }]) => Object.values(from).map((agent) => agent.load(at(web), 1, 20))),
  );
  for (const proxy of proxies) await proxy.process.stop("SIGTERM");
  await sleep(5 * MINUTE);
  for (const stop of stops) expect(Object.keys(await stop())).toEqual([`${R1}:8080`]);

  await web.setEndpoints([remote(0)]);
  for (const [{ node, from }, mode] of sites) {
    await startStockProxy(node, lab.flags, mode);
    await reaches(from.pod, at(web), [R0]);
  }
});

test("apiservers that run on through a restore are named, and one that has restarted is followed", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const restore = await lab.cluster.snapshotEtcd();
  const proxy = await lab.proxy();
  const cache = lab.api.cache(SERVICES);
  onTestFinished(() => cache.close());
  for (let count = 0; count < 300; count++) await lab.bumpRevision();
  await LabService.apply(lab.api, "lost", { endpoints: [remote(1)] });
  await web.setEndpoints([remote(1)]);
  await reaches(lab.site.from.pod, at(web), [R1]);

  await restore({ leavesApiservers: true });
  await expect
    .poll(status, WITHIN_2_MINUTES)
    .toMatchObject({ code: 1, stdout: expect.stringContaining("restart every apiserver") });
  await expect.poll(() => String(cache.stale?.cause), WITHIN_2_MINUTES).toContain("restore of etcd");
  // Once etcd's version has passed the lost one, nothing shows the restore any more.
  for (let count = 0; count < 400; count++) await lab.bumpRevision();
  await sleep(80_000);
  expect((await status()).code).toBe(1);

  // A quick restart can fall between two probes. The pause makes sure that this one does, for the proxy.
  await proxy.process.freeze();
  await lab.cluster.replicas[1]!.restart();
  proxy.process.signal("SIGCONT");
  await expect.poll(() => lab.site.from.pod.reach(at(web)), WITHIN_2_MINUTES).toEqual([R0]);
  await expect.poll(async () => (await status()).code, WITHIN_2_MINUTES).toBe(0);
  await expect
    .poll(() => [cache.stale, cache.get("lost", "default")], WITHIN_2_MINUTES)
    .toEqual([undefined, undefined]);
  for (const index of [0, 2]) await lab.cluster.replicas[index]!.restart();
  expect(proxy.process.stderr).toContain("history has been replaced");
});

test("a restore that the last change survives is found, though the version has passed the old one", async () => {
  const web = await lab.service("web", { endpoints: [remote(0)] });
  await lab.service("last");
  const restore = await lab.cluster.snapshotEtcd();
  const proxy = await lab.proxy();
  for (let count = 0; count < 500; count++) await lab.bumpRevision();
  // Only a bookmark moves the watch's version past the snapshot's, and one comes each minute.
  await sleep(75_000);
  await proxy.process.freeze();
  const seen = await lab.bumpRevision();
  await restore();
  await web.setEndpoints([remote(1)]);
  while ((await lab.bumpRevision()) < seen);
  proxy.process.signal("SIGCONT");
  await expect.poll(() => lab.site.from.pod.reach(at(web)), WITHIN_2_MINUTES).toEqual([R1]);
  expect(proxy.process.stderr).toContain("is not what it was");
  await expect.poll(async () => (await status()).code, EVENTUALLY).toBe(0);
});
