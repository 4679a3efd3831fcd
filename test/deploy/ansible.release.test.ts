// Runs the manual's playbooks with real ansible-core over SSH. worker-1 is laid out as Kubespray does it, and the others as kubeadm does.
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { adoptWhole, CONTROL_PLANE, WORKER } from "../../lab/kubeadm/adopted.js";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { layOutAsKubespray, LOOPBACK_NAMES, NGINX_MANIFEST } from "../../lab/kubeadm/kubespray.js";
import { VERSIONS } from "../../lab/kubeadm/node-files.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import type { SystemdNode } from "../../lab/kubeadm/systemd-node.js";
import { Writers } from "../../lab/kubeadm/writers.js";
import { VERSION } from "../../src/base/version.js";
import {
  canBootNodes,
  clusterIn,
  expectUndisturbed,
  LISTENER_URL,
  runWithKills,
  SLOWLY,
  tracesOn,
} from "../support/kubeadm.js";
import { ManualPage } from "../support/manual.js";
import { artifact, failure } from "../support/release.js";

const PAGE = new ManualPage("ansible.md");
const [UNPACK, CHECK, ADOPT] = PAGE.commands("Adopting");
const [REVERT] = PAGE.commands("Going back");
const [KUBESPRAY] = PAGE.commands("Kubespray");
const INVENTORY = `[nodes]
cp-1 ansible_host=10.77.0.11
worker-2 ansible_host=10.77.0.22
worker-1 ansible_host=10.77.0.21 kubemoor_kubespray=true
[all:vars]
ansible_user=root
[k8s_cluster]
cp-1
worker-1
`;

let cluster: KubeadmCluster;
let cwd: string;

/** Gives the recap's count of changes for each node that was reached. */
async function play(command: string) {
  const env = {
    LC_ALL: "C.UTF-8",
    HOME: cwd,
    ANSIBLE_PIPELINING: "1",
    ANSIBLE_SSH_COMMON_ARGS: "-i key -o UserKnownHostsFile=known_hosts",
  };
  const running = cluster.network.hub.spawn(["sh", "-ec", command], { cwd, env, input: "" });
  const code = await running.exited;
  const text = running.stdout + running.stderr;
  if (process.env.SHOW_OUTPUT) console.log(`$ ${command}\n${text}`);
  const recap = text.matchAll(/^(\S+) +: ok=\d+ +changed=(\d+)/gm);
  return { code, text, changed: Object.fromEntries(Array.from(recap, ([, name, count]) => [name, count !== "0"])) };
}

async function succeeds(command: string) {
  const { code, text, changed } = await play(command);
  expect(code, text).toBe(0);
  return changed;
}

async function prepareOperator(inventory: string) {
  mkdirSync((cwd = `${cluster.network.dir}/operator`));
  for (const name of readdirSync("artifacts")) symlinkSync(artifact(name), `${cwd}/${name}`);
  writeFileSync(`${cwd}/inventory.ini`, inventory);
  await succeeds(`ssh-keygen -q -t ed25519 -N '' -f key; ${UNPACK}`);
  const nodes = [...cluster.nodes.values()];
  for (const node of nodes) await node.write("/root/.ssh/authorized_keys", readFileSync(`${cwd}/key.pub`, "utf8"));
  writeFileSync(
    `${cwd}/known_hosts`,
    nodes.map((node) => `${node.host.ipv4} ${node.read("/etc/ssh/ssh_host_ed25519_key.pub")}`).join(""),
  );
}

describe.runIf(canBootNodes)("the Ansible role", () => {
  let observer: Observer;
  let sprayed: SystemdNode;
  const all = (value: boolean) => ({ "cp-1": value, "worker-1": value, "worker-2": value });
  const holder = () => sprayed.run("ss -Hltnp src 127.0.0.1:6443");
  const filesOf = (node: SystemdNode) => node.run("find /etc/kubernetes -type f -exec sha256sum {} + | sort -k 2");
  const credentialsOf = async (node: SystemdNode) => (await filesOf(node)).replace(/.*nginx-proxy.*\n/g, "");

  beforeAll(async () => {
    cluster = await KubeadmCluster.create({ withArchive: false });
    cluster.certSANs = LOOPBACK_NAMES;
    await cluster.startBehindLoadBalancer("cp-1", "worker-1", "worker-2");
    sprayed = cluster.node("worker-1");
    await layOutAsKubespray(sprayed, ["10.77.0.11:6443"]);
    observer = await Observer.start(cluster, sprayed);
    await prepareOperator(INVENTORY);
  });
  afterEach(async () => expectUndisturbed(await observer.report()));
  afterAll(async () => {
    await observer?.close();
    await cluster?.close();
  });

  test("checks, stops at the first failure, adopts, does nothing a second time, and reverts", async () => {
    const [worker, before] = [cluster.node("worker-2"), await Promise.all([...cluster.nodes.values()].map(filesOf))];
    const credentials = await credentialsOf(sprayed);
    expect(await succeeds(CHECK!)).toEqual(all(true));
    expect([await tracesOn(worker), (await worker.attempt("kubemoor --version")).code]).toEqual(["", 127]);

    const squatter = worker.spawn("exec python3 -m http.server --bind 127.0.0.1 7445");
    await expect.poll(() => worker.run("ss -Hltn src 127.0.0.1:7445"), SLOWLY).not.toBe("");
    const stopped = await play(`${ADOPT} -e kubemoor_serial=1`);
    expect(stopped).toMatchObject(failure("port 7445 is held by python3"));
    expect(Object.keys(stopped.changed)).toEqual(["cp-1", "worker-2"]);
    await squatter.stop();

    expect(await succeeds(CHECK!)).toEqual({ ...all(true), "cp-1": false });
    expect(await tracesOn(worker)).not.toContain("/etc/");
    await succeeds(ADOPT!);
    expect([clusterIn(worker).server, await credentialsOf(sprayed)]).toEqual([LISTENER_URL, credentials]);
    expect(await holder()).toContain("kubemoor");
    expect(await cluster.control.run("kubemoor nodes")).toMatch(/( yes .*){3}/s);
    expect(await succeeds(ADOPT!)).toEqual(all(false));

    expect(await succeeds(`${REVERT} --check`)).toEqual(all(true));
    expect(await succeeds(REVERT!)).toEqual(all(true));
    expect(await succeeds(REVERT!)).toEqual(all(false));
    expect(await holder()).toContain("nginx");
    expect(await filesOf(sprayed)).toBe(before[[...cluster.nodes.keys()].indexOf("worker-1")]);
  });

  test("a node that has the archive runs the package afterwards, and a package that does not run fails the play", async () => {
    const worker = cluster.node("worker-2");
    await worker.run(`dpkg --purge kubemoor; mkdir /opt/old; ln -s /opt/old/kubemoor /usr/local/bin/`);
    await worker.write("/opt/old/kubemoor", `#!/bin/sh\necho '{"actions": [], "warnings": [], "notes": []}'\n`);
    await worker.run("chmod +x /opt/old/kubemoor");
    await succeeds(`${ADOPT} --limit worker-2`);
    expect(JSON.parse(await worker.run("kubemoor status -o json")).balancer.version).toBe(VERSION);

    // An .rpm whose upgrade has fallen back leaves this, and rpm reports success.
    await worker.run("mv /opt/old /usr/lib/kubemoor.previous");
    expect(await play(`${ADOPT} --limit worker-2`)).toMatchObject(failure("upgrade has not succeeded"));
    await worker.run("rm -r /usr/lib/kubemoor.previous /usr/local/bin/kubemoor; kubemoor revert node");
  });

  test("on Kubespray it changes no file of a control-plane node, and copes with an nginx that comes back", async () => {
    const before = await filesOf(cluster.control);
    expect(await succeeds(KUBESPRAY!)).toEqual({ "cp-1": true, "worker-1": true });
    expect(await filesOf(cluster.control)).toBe(before);
    await sprayed.run(`cp /etc/kubernetes/nginx-proxy.yml.before-kubemoor ${NGINX_MANIFEST}`);
    expect(await succeeds(KUBESPRAY!)).toEqual({ "cp-1": false, "worker-1": true });
    expect(await sprayed.run("ls /etc/kubernetes/manifests")).toBe("");
    expect(await cluster.node("worker-2").attempt("kubemoor adopt node --kubespray")).toMatchObject(
      failure("leave out --kubespray"),
    );
    expect(await sprayed.attempt("kubemoor adopt node --listen 7445")).toMatchObject(failure("use port 6443"));

    // After a plain adoption, other clients still use nginx.
    await sprayed.run("kubemoor revert node; kubemoor adopt node");
    expect(await sprayed.attempt("kubemoor adopt node --kubespray")).toMatchObject(
      failure("revert an earlier adoption"),
    );
    await sprayed.run("kubemoor revert node");
    expect(await holder()).toContain("nginx");
  });

  test.each([false, true])("nginx starts only once its port is free (Kubespray has run again: %s)", async (hasRun) => {
    const failedBinds = () => sprayed.run("cat /var/log/pods/*nginx-proxy*/*/*.log | grep -c 'bind()' || true");
    await sprayed.run("kubemoor adopt node --kubespray; rm -rf /var/log/pods/*nginx-proxy*");
    // A balancer with a busy client takes seconds to stop.
    const slowStop = "/run/systemd/system/kubemoor-balancer.service.d/slow.conf";
    await sprayed.write(slowStop, "[Service]\nExecStopPost=/bin/sleep 2\n");
    await sprayed.run("systemctl daemon-reload");
    if (hasRun) {
      await sprayed.run(`cp /etc/kubernetes/nginx-proxy.yml.before-kubemoor ${NGINX_MANIFEST}`);
      await expect.poll(failedBinds, SLOWLY).not.toBe("0\n");
    }
    await sprayed.run(`kubemoor revert node; rm ${slowStop}; systemctl daemon-reload`);
    expect(await holder()).toContain("nginx");
    if (!hasRun) expect(await failedBinds()).toBe("0\n");
  });

  test("nginx comes back if the balancer cannot start, and the balancer if nginx cannot", async () => {
    const before = await filesOf(sprayed);
    await sprayed.write(
      "/run/systemd/system/kubemoor-balancer.service.d/fault.conf",
      "[Service]\nEnvironment=KUBEMOOR_MAX_CONNECTIONS=none\n",
    );
    expect(await sprayed.attempt("kubemoor adopt node --kubespray")).toMatchObject(
      failure("The node was put back as it was"),
    );
    expect([await holder(), await filesOf(sprayed)]).toEqual([expect.stringContaining("nginx"), before]);
    await sprayed.run("rm -r /run/systemd/system/kubemoor-balancer.service.d; kubemoor adopt node --kubespray");

    await sprayed.run("mv /etc/nginx/kubespray.conf /etc/nginx/away");
    expect(await sprayed.attempt("kubemoor revert node")).toMatchObject(failure("The node was put back as it was"));
    expect(await holder()).toContain("kubemoor");
    await sprayed.run("mv /etc/nginx/away /etc/nginx/kubespray.conf; kubemoor revert node");
    // The node's own client has waited for the timeout, but the Node must not have been NotReady.
    expect((await observer.report()).notReady).toEqual([]);
  });

  test("the takeover and its revert go on after being killed at each step, on a node with no ::1", async () => {
    await sprayed.host.sysctl("net/ipv6/conf/lo/disable_ipv6", "1");
    const before = await filesOf(sprayed);
    expect(await runWithKills(sprayed, "kubemoor adopt node --kubespray")).toBeGreaterThan(4);
    expect(await holder()).toContain("kubemoor");
    expect(await runWithKills(sprayed, "kubemoor revert node")).toBeGreaterThan(2);
    expect([await holder(), await filesOf(sprayed)]).toEqual([expect.stringContaining("nginx"), before]);
  });
});

describe.runIf(canBootNodes)("the rolling playbooks, with an external etcd", () => {
  const [UPGRADE, REBOOT] = PAGE.commands("Upgrades and reboots", { VERSION: VERSIONS.upgraded });
  const everyNode = Object.fromEntries(CONTROL_PLANE.map((name) => [name, true]));
  const onEach = (command: string) => Promise.all(CONTROL_PLANE.map((name) => cluster.node(name).run(command)));
  let writers: Writers;

  beforeAll(async () => {
    cluster = await KubeadmCluster.create();
    await cluster.startBehindLoadBalancer(...CONTROL_PLANE, WORKER);
    await adoptWhole(cluster);
    const hosts = CONTROL_PLANE.map((name) => `${name} ansible_host=${cluster.node(name).host.ipv4} ansible_user=root`);
    await prepareOperator(["[kube_control_plane]", ...hosts].join("\n"));
    writers = await Writers.start(cluster, cluster.node(WORKER), await cluster.network.addHost("outside", 40));
  }, 600_000);
  afterEach(async () => {
    const { worker, pod } = await writers.report();
    for (const each of [worker, pod]) expect(each).toMatchObject({ failedWrites: [], failedReads: [] });
  });
  afterAll(() => cluster?.close());

  test(
    "an upgrade needs its version, changes nothing in check mode, and takes every node",
    { timeout: 900_000 },
    async () => {
      expect(await play(UPGRADE!.replace(/ -e .*/, ""))).toMatchObject(failure("Set kubemoor_kubernetes_version"));
      const pids = await onEach("pgrep -x kube-apiserver");
      await succeeds(`${UPGRADE} --check`);
      expect(await onEach("pgrep -x kube-apiserver")).toEqual(pids);
      expect(await succeeds(`${UPGRADE} -e '{"kubemoor_install_kubeadm": "touch /installed"}'`)).toEqual(everyNode);
      await onEach(`test -e /installed; grep ${VERSIONS.upgraded} /etc/kubernetes/manifests/kube-apiserver.yaml`);
    },
  );

  test("a reboot takes every node, and leaves none drained", { timeout: 900_000 }, async () => {
    const before = await onEach("cat /proc/sys/kernel/random/boot_id");
    expect(await succeeds(REBOOT!)).toEqual(everyNode);
    expect((await onEach("cat /proc/sys/kernel/random/boot_id")).filter((id) => before.includes(id))).toEqual([]);
    expect(await cluster.control.run("kubemoor nodes --live")).not.toContain("drained");
  });
});
