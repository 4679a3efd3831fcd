// The proxy beside Debian's ufw and firewalld. Each finding's remedy is followed as it is printed, and must clear it.
import { readFileSync, writeFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { local, remote } from "../../lab/cluster/services.js";
import { AT } from "../../lab/nodes/site.js";
import { Firewalls } from "../../lab/peers/firewalls.js";
import { spawnKubeProxy, untilKubeProxySynced } from "../../lab/peers/kube-proxy.js";
import { kubemoor } from "../support/lab.js";
import { checkRow } from "../support/neighbours.js";
import { at, R0, reaches, useSites } from "../support/proxy.js";

const lab = useSites();
const check = (id: string) => checkRow(lab.site.node, id, "--kubeconfig", lab.kubeletConf);

async function setUp() {
  const web = await lab.service("web", {
    spec: { type: "LoadBalancer", externalTrafficPolicy: "Local" },
    endpoints: [local(0)],
  });
  const far = await lab.service("far", { spec: { type: "NodePort" }, endpoints: [remote(0)] });
  const { pod, outside } = lab.site.from;
  const health = { host: AT.node[4], port: web.spec.healthCheckNodePort, silenceMs: 300 };
  const expectTraffic = async () => {
    await reaches(pod, at(far), [R0], 3);
    await reaches(pod, { host: far.clusterIp(6), port: 80 }, [AT.remote(0)[6]], 3);
    await reaches(outside, { host: AT.node[4], port: far.nodePort() }, [R0], 3);
    expect((await outside.get(`http://${health.host}:${health.port}/`)).status).toBe(200);
  };
  return { health, expectTraffic, firewalls: await Firewalls.create(lab.site.node, lab.cluster.path("root")) };
}

test("under ufw, the take-over from iptables mode waits for two remedies, and traffic then survives a reload", async () => {
  const { node } = lab.site;
  const { firewalls, expectTraffic } = await setUp();
  await firewalls.run("ufw --force enable");
  const stock = spawnKubeProxy(node, [...lab.flags, "--proxy-mode=iptables"]);
  await untilKubeProxySynced(stock, [4, 6]).finally(() => stock.stop());
  await lab.proxy();
  expect(await kubemoor(node, ["cleanup", "kube-proxy"])).toMatchObject({ code: 1 });

  const forwarding = await check("forwarding");
  expect(forwarding.state).toBe("failed");
  for (const [, rule, path] of forwarding.remedy!.matchAll(/add `(.*?)` above COMMIT in (\S+),/g))
    writeFileSync(
      firewalls.root + path,
      readFileSync(firewalls.root + path, "utf8").replace(/^COMMIT/m, `${rule}\nCOMMIT`),
    );
  await firewalls.run(forwarding.quoted.at(-1)!);
  const ports = await check("health-check-ports");
  expect(ports.state).toBe("failed");
  await firewalls.run(ports.quoted.join(" && "));
  expect([(await check("forwarding")).state, (await check("health-check-ports")).state]).toEqual(["ok", "ok"]);

  expect(await kubemoor(node, ["cleanup", "kube-proxy"])).toMatchObject({ code: 0 });
  await firewalls.run("ufw reload");
  await expectTraffic();
});

test("firewalld passes Service traffic as it is, and a healthCheckNodePort once the remedy has been run", async () => {
  const { firewalls, health, expectTraffic } = await setUp();
  const processes = await firewalls.startFirewalld();
  onTestFinished(async () => void (await Promise.all(processes.map((each) => each.stop()))));
  await lab.proxy();
  expect(await lab.site.from.outside.reach(health, 1)).toEqual(["EHOSTUNREACH"]);
  expect((await check("forwarding")).state).toBe("ok");

  const ports = await check("health-check-ports");
  expect(ports.state).toBe("todo");
  await firewalls.run(ports.quoted.join(" && "));
  expect((await check("health-check-ports")).state).toBe("ok");
  await expectTraffic();
});
