// kubemoor needs none of the host's programs, and its loopback balancer needs no native code either.
import { cpSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { remote } from "../../lab/cluster/services.js";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { LabProxy } from "../../lab/nodes/proxy.js";
import { AT } from "../../lab/nodes/site.js";
import { WITHOUT_PROGRAMS } from "../support/kernel.js";
import { at, R0, R1, reaches, useSites } from "../support/proxy.js";

const lab = useSites();

test("the daemons and commands work on a host that has only Node", async () => {
  const { node, from } = lab.site;
  const executable = [...WITHOUT_PROGRAMS, ...KUBEMOOR];
  const run = (...args: string[]) => node.run([...executable, ...args]);
  const web = await lab.service("web", { endpoints: [remote(0)] });
  const proxy = new LabProxy(lab.site, lab.flags, { executable });
  onTestFinished(async () => void (await proxy.process.stop()));
  const flags = ["--kubeconfig", lab.kubeletConf, "--service-ip", lab.cluster.serviceIp];
  const balancer = await lab.balancer(flags, { host: node, executable });
  await Promise.all([proxy.synced(), balancer.untilHealthy(1)]);

  const flow = at(web, { protocol: "udp", sourcePort: 5353 });
  await reaches(from.pod, flow, [R0], 1);
  await web.setEndpoints([remote(1)]);
  await reaches(from.pod, flow, [R1], 1);
  expect(JSON.parse(await run("status", "--admin-listen", balancer.admin, "-o", "json"))).toMatchObject({
    balancer: { serviceIp: { state: "active", wakesIdlePods: true }, problems: [] },
    proxy: { problems: [] },
  });
  const explained = await run("explain", "web", "--rules", `--kubeconfig=${lab.kubeconfig}`);
  expect(explained).toContain("The kernel agrees");
  expect(explained).toContain(`${web.clusterIp()} . tcp . 80 . 0 : ${R1} . 8080`);
  expect(await run("node-ip", "--interface=ext0", `--state-dir=${lab.cluster.path("node-ip")}`)).toContain(AT.node[4]);

  await Promise.all([proxy.process.stop(), balancer.stop()]);
  await run("cleanup");
  expect(await node.run(["nft", "list", "tables"])).toBe("");
});

test("without koffi the listener serves, and --service-ip says what is missing", async () => {
  const dir = lab.cluster.path("bare");
  for (const file of ["package.json", "dist/cli/main.js", "dist/cli/balancer.js"]) cpSync(file, `${dir}/${file}`);
  const executable = [process.execPath, `${dir}/dist/cli/main.js`];
  const flags = ["--kubeconfig", lab.kubeletConf];
  const plain = await lab.balancer(flags, { executable });
  expect((await plain.untilHealthy(1)).problems).toEqual([]);

  const { node } = lab.twin;
  const balancer = await lab.balancer([...flags, "--service-ip", lab.cluster.serviceIp], { host: node, executable });
  const { serviceIp } = await balancer.until("the failure", (status) => status.serviceIp?.state === "failed");
  expect(serviceIp?.reason).toContain("this needs the package koffi");
  expect((await (await lab.client(balancer.address, node)).get("/api")).status).toBe(200);
});
