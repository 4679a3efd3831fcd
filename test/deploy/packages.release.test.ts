// Installs, upgrades and removes the packages on an adopted node, under real systemd.
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import { Observer } from "../../lab/kubeadm/observer.js";
import type { SystemdNode } from "../../lab/kubeadm/systemd-node.js";
import { buildDeb, buildRpm, type PackageRecipe } from "../../release/packages.js";
import { VERSION } from "../../src/base/version.js";
import { canBootNodes, expectUndisturbed, findings, SLOWLY, tracesOn } from "../support/kubeadm.js";
import { ManualPage } from "../support/manual.js";
import { artifact, DEB, deliver, failure, RPM, runAll } from "../support/release.js";

const PAGE = new ManualPage("install.md");
const CONFIG = "/etc/kubemoor/balancer.yaml";
const PACKAGED_NODE = "/usr/lib/kubemoor/node/bin/node";

/** Each is a later release. 9.0.3 passes the check of the config file, and fails only as a service. */
const LATER: Record<string, PackageRecipe["edit"]> = {
  "9.0.1": () => {},
  "9.0.2": (dir) => appendFileSync(join(dir, "dist/cli/dispatch.js"), "("),
  "9.0.3": (dir) => writeFileSync(join(dir, "dist/cli/main.js"), "process.exit(process.env.NOTIFY_SOCKET ? 2 : 0)"),
  "9.0.4": (dir) => appendFileSync(join(dir, "dist/cli/balancer.js"), "("),
};

const FORMATS = [
  { name: "deb", build: buildDeb, released: DEB, install: "dpkg --install", remove: "dpkg --purge kubemoor" },
  // Debian's rpm does not know that the C library is installed.
  {
    name: "rpm",
    build: buildRpm,
    released: RPM,
    install: "rpm --upgrade --oldpackage --replacepkgs --nodeps",
    remove: "rpm --erase kubemoor",
  },
];

describe.runIf(canBootNodes)("on a node of a kubeadm cluster", () => {
  let cluster: KubeadmCluster;
  let observer: Observer;
  let node: SystemdNode;
  const running = async () =>
    JSON.parse(
      await node.run(
        "python3 -c 'import urllib.request as r; print(r.urlopen(\"http://127.0.0.1:7446/status\").read().decode())'",
      ),
    ).version;
  const pid = () => node.run("systemctl show --value -p MainPID kubemoor-balancer");
  const executable = async () => (await node.run(`readlink /proc/${(await pid()).trim()}/exe`)).trim();

  beforeAll(async () => {
    cluster = await KubeadmCluster.create({ withArchive: false });
    for (const { name, build } of FORMATS)
      for (const [version, damage] of Object.entries(LATER))
        build(cluster.writeFile(`${version}.${name}`, ""), {
          arch: "amd64",
          version,
          edit(dir) {
            const path = join(dir, "package.json");
            writeFileSync(path, readFileSync(path, "utf8").replace(VERSION, version));
            damage?.(dir);
          },
        });
    await cluster.startBehindLoadBalancer("cp-1", "worker-1");
    node = cluster.node("worker-1");
    await deliver(cluster, [node], DEB, RPM, artifact(`kubemoor-${VERSION}-amd64.tar.gz`));
    observer = await Observer.start(cluster, node);
  });
  afterEach(async () => expectUndisturbed(await observer.report()));
  afterAll(async () => {
    await observer?.close();
    await cluster?.close();
  });

  test.each(FORMATS)(
    "the package $name is upgraded, downgraded and removed, and never cuts the node off",
    async ({ name, released, install, remove }) => {
      const fileOf = (version: string) =>
        `${cluster.network.dir}/files/${version === VERSION ? released.split("/").at(-1) : `${version}.${name}`}`;
      const change = (version: string) => node.attempt(`${install} ${fileOf(version)}`);
      await (name === "deb" ? runAll(node, PAGE.commands("The packages").slice(0, 1)) : change(VERSION));
      expect(await node.run("pgrep -x kubemoor || kubemoor --version")).toBe(`${VERSION}\n`);
      await node.run(`kubemoor adopt node; echo 'maxConnections: 1234 # mine' >> ${CONFIG}`);
      const config = node.read(CONFIG);
      expect(await node.run("systemctl show --value -p FragmentPath kubemoor-balancer")).toMatch(/^(\/usr)?\/lib\//);

      expect(await change("9.0.1")).toMatchObject({ code: 0 });
      expect(await running()).toBe("9.0.1");

      const before = await pid();
      for (const broken of ["9.0.2", "9.0.4"])
        expect((await change(broken)).text).toContain("the balancer was not restarted");
      expect(await pid()).toBe(before);
      // The kubelet's unit may run this at the next boot.
      await change("9.0.2");
      expect(await node.attempt("kubemoor node-ip --state-dir /tmp/node-ip")).toMatchObject({
        code: 0,
        text: expect.stringMatching(/^10\.77\.0\.21\n.*upgrade has not succeeded/s),
      });
      // A crash or a reboot must not start the broken release either.
      await node.run("systemctl restart kubemoor-balancer");
      expect(await running()).toBe("9.0.1");

      expect((await change("9.0.3")).text).toContain("stays on the previous release");
      expect(await running()).toBe("9.0.1");
      expect(JSON.parse(await node.run("kubemoor check -o json || true")).checks).toContainEqual(
        expect.objectContaining({ id: "units", state: "failed" }),
      );

      await node.run(`echo 'typo: 1' >> ${CONFIG}`);
      expect((await change("9.0.1")).text).toMatch(/previous release rejects .* too.*does not run with/s);
      // A reboot would leave the balancer like this, and the next install must start it.
      await node.attempt("systemctl restart kubemoor-balancer");
      await node.run(`sed -i /^typo/d ${CONFIG}`);
      expect(await change("9.0.1")).toMatchObject({ code: 0 });
      expect(await executable()).toBe(PACKAGED_NODE);

      expect(await change(VERSION)).toMatchObject({ code: 0 });
      expect([await running(), node.read(CONFIG), (await findings(node)).units]).toEqual([VERSION, config, undefined]);
      expect(await node.run("ls -d /usr/lib/kubemoor*")).toBe("/usr/lib/kubemoor\n");

      expect(await node.attempt(remove)).toMatchObject(failure("First run: kubemoor revert node"));
      await expect.poll(() => node.attempt("kubemoor status"), SLOWLY).toMatchObject({ code: 0 });
      await node.run("kubemoor revert node");
      await node.write(
        "/etc/systemd/system/kubelet.service.d/ip.conf",
        "[Service]\nExecStartPre=/usr/bin/kubemoor node-ip\n",
      );
      expect(await node.attempt(`systemctl daemon-reload; ${remove}`)).toMatchObject(
        failure("kubelet.service runs kubemoor"),
      );
      await node.run(`rm -r /etc/systemd/system/kubelet.service.d; systemctl daemon-reload; ${remove}`);
      expect(await tracesOn(node)).toBe("");
      expect(await node.run("find /usr -name '*kubemoor*'")).toBe("");
    },
  );

  test("the balancer has a capability only while its settings need one", async () => {
    const capabilities = async () => /CapBnd:\s*0*(\w+)/.exec(node.read(`/proc/${(await pid()).trim()}/status`))![1];
    await runAll(node, [PAGE.commands("The packages")[0]!, "kubemoor adopt node"]);
    expect(await capabilities()).toBe("1000");
    await node.run(`sed -i 's/^serviceIp:.*/serviceIp: "off"/' ${CONFIG}; kubemoor adopt node`);
    expect(await capabilities()).toBe("0");
    await node.run(`kubemoor revert node; rm -f ${CONFIG}; dpkg --purge kubemoor`);
    expect(await tracesOn(node)).toBe("");
  });

  test("a node moves from the archive to the package", async () => {
    await runAll(node, [...PAGE.commands("The archive"), "kubemoor adopt node"]);
    await runAll(node, PAGE.commands("From the archive to a package"));
    expect(await executable()).toBe(PACKAGED_NODE);
    expect(await node.run("find /etc/systemd/system -name 'kubemoor*' -xtype l")).toBe("");
    expect(await node.run("kubemoor adopt node")).toMatch(/^Nothing to do/);
  });
});
