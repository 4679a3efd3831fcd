// `kubemoor kubeconfig` follows kubectl's habits, and a converted file works in any home.
import { chmodSync, existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:tls";
import { describe, expect, onTestFinished, test } from "vitest";
import { parse, stringify } from "yaml";
import { TOKENS } from "../../lab/cluster/cluster.js";
import { request } from "../../lab/network/http.js";
import { Workstation } from "../../lab/nodes/workstation.js";
import { sleep } from "../../lab/wait.js";
import { canRunContainers as hasOtherUsers, EVENTUALLY, kubemoor, useCluster } from "../support/lab.js";
import { ManualPage } from "../support/manual.js";

const lab = useCluster({ replicas: 1 });
const PAGE = new ManualPage("outside.md");
const CONVERT = "kubemoor kubeconfig --on-demand --write";
const WHOAMI = "kubectl auth whoami -o jsonpath={.status.userInfo.username}";
const PYTHON = `${process.env.OUTSIDE_CLIENTS}/python`;
const server = () => lab.cluster.replicas[0]!.address;

function workstation(user: Record<string, unknown> = { token: TOKENS.admin }, host = lab.hub) {
  const desk = new Workstation(lab.cluster, host);
  lab.cluster.kubeconfig({ server: server(), user, path: desk.kubeconfig });
  onTestFinished(() => desk.killBalancers());
  return desk;
}
const outputOf = (desk: Workstation, command: string) => desk.run(`(${command}) 2>&1 || echo "exit $?"`);

describe("the command", () => {
  test("converts and restores entries that are spread over several files", async () => {
    const desk = workstation();
    const { users, ...rest } = parse(readFileSync(desk.kubeconfig, "utf8"));
    const files = { clusters: stringify(rest, { lineWidth: 0 }), users: stringify({ users }) };
    for (const [name, text] of Object.entries(files)) writeFileSync(`${desk.home}/${name}`, text);
    const env = { KUBECONFIG: "clusters:missing:users" };
    expect(await desk.run(`${CONVERT}; ${WHOAMI}`, { env })).toBe("token-admin");
    expect(desk.processes("on-demand-balancer")).toHaveLength(1);
    await desk.run(PAGE.commands("Undoing it")[0]!, { env });
    for (const [name, text] of Object.entries(files)) expect(readFileSync(`${desk.home}/${name}`, "utf8")).toBe(text);
  });

  test("shows a diff with no secret on a terminal, and prints a whole file that works anywhere else", async () => {
    const desk = workstation();
    const before = readFileSync(desk.kubeconfig, "utf8");
    const shown = await desk.run("script -qec 'kubemoor kubeconfig --on-demand' /dev/null");
    expect(shown).toMatch(/^\+ +server: https:\/\/127.0.0.1:.*lack the name 127.0.0.1/ms);
    expect([shown.includes(TOKENS.admin), existsSync(`${desk.home}/.kube/.kubemoor`)]).toEqual([false, false]);
    expect(await desk.run(`kubemoor kubeconfig --on-demand > new; ${WHOAMI} --kubeconfig new`)).toBe("token-admin");
    expect(await desk.run("kubectl config view --raw --kubeconfig new")).not.toContain(TOKENS.admin);
    expect(readFileSync(desk.kubeconfig, "utf8")).toBe(before);
  });

  test("exports a plain file, which kubectl's own export points to, and a restore breaks no copy", async () => {
    const desk = workstation();
    const before = parse(readFileSync(desk.kubeconfig, "utf8"));
    await desk.run(
      `${CONVERT}; ${PAGE.commands("A file for somebody else")[0]}; kubectl config view --minify --flatten > flat`,
    );
    expect(parse(readFileSync(`${desk.home}/colleague.yaml`, "utf8"))).toEqual(before);
    expect(await desk.run(`kubemoor kubeconfig --restore --write; ${WHOAMI} --kubeconfig flat`)).toBe("token-admin");
    expect(await outputOf(desk, `rm -r .kube; ${WHOAMI} --kubeconfig flat`)).toContain("kubemoor kubeconfig --export");
  });

  test("waits for kubectl's lock, and loses none of several conversions at once", async () => {
    const desk = workstation();
    const config = parse(readFileSync(desk.kubeconfig, "utf8"));
    const names = ["one", "two", "three", "four"];
    config.clusters = names.map((name) => ({ ...config.clusters[0], name }));
    config.contexts = names.map((name) => ({ name, context: { cluster: name, user: "lab" } }));
    writeFileSync(desk.kubeconfig, JSON.stringify(config));
    expect(await outputOf(desk, `touch .kube/config.lock; ${CONVERT} --context one`)).toMatch(
      /config.lock exists.*exit 1/s,
    );
    await desk.run("rm .kube/config.lock");
    await Promise.all(names.map((name) => desk.run(`${CONVERT} --context ${name}`)));
    expect(await desk.run("kubectl config view -o jsonpath={..server}")).toMatch(/^(https:\/\/127.0.0.1:\d+ .*){4}/);
    expect(await desk.run(`${WHOAMI} --context three`)).toBe("token-admin");
    expect(desk.processes("on-demand-balancer")).toHaveLength(1);
  });

  test("refuses kubeadm's own file, and a flag that has no effect", async () => {
    const desk = workstation();
    await desk.run(`mkdir -p etc/pki; cp .kube/config etc/admin.conf; ln -s etc/admin.conf link; ${CONVERT}`);
    for (const [flags, message] of [
      ["link --on-demand --write", "could no longer renew it"],
      ["--all", "--all has an effect only"],
      ["--restore --server 10.0.0.1", "--server has no effect"],
      ["--on-demand --listen 0.0.0.0:20000", "one port on 127.0.0.1"],
      ["--export --write", "cannot be used with"],
    ])
      expect(await outputOf(desk, `kubemoor kubeconfig ${flags}`)).toMatch(new RegExp(`${message}.*exit 2`, "s"));
  });
});

describe("the balancer", () => {
  test("serves a second home, and takes over the port when the first home's exits", async () => {
    const [first, second] = [workstation(), workstation()];
    await first.run(`${CONVERT}; ${WHOAMI}; cp .kube/config ${second.kubeconfig}`);
    expect(await second.run(`${WHOAMI}; kubemoor status`)).toMatch(/^token-admin.*standing by.* healthy /s);
    const [status, stop] = PAGE.commands("Seeing and stopping it");
    expect(await first.run(`${status}; ${stop}`)).toMatch(
      /on demand for https:\/\/10.77.0.11:6443.*Stopped the balancer/s,
    );
    await expect.poll(() => first.processes(), EVENTUALLY).toEqual([]);
    await expect
      .poll(() => second.run("kubemoor status -o json").then(JSON.parse), EVENTUALLY)
      .toMatchObject({ onDemand: [{ hasPort: true }] });
  });

  test("works in a home that is very long, read-only or full, or mounted elsewhere on another network", async () => {
    const desk = workstation();
    await desk.run(CONVERT);
    const long = `${desk.home}/${"h".repeat(100)}`;
    mkdirSync(`${long}/tmp`, { recursive: true });
    const twice = `${WHOAMI}; ${WHOAMI}; kubemoor stop > /dev/null`;
    for (const prepare of [
      `cp -r .kube ${long}; export HOME=${long} TMPDIR=${long}/tmp`,
      "mount --bind -o ro $HOME $HOME",
      `mount -t tmpfs -o size=64k full ${long}; cp -r .kube ${long}; export HOME=${long}; ! cat /dev/zero > ${long}/filler`,
    ])
      expect(
        await desk.run('unshare --mount sh -ec "$SCRIPT"', {
          env: { SCRIPT: `mount -t tmpfs tmp /dev/shm; ${prepare}; ${twice}` },
        }),
        prepare,
      ).toBe("token-admintoken-admin");

    await desk.run(WHOAMI);
    const container = await lab.cluster.network.addHost("container", 31);
    const mounted = `mount --bind .kube ${long}/.kube; mount -t tmpfs hidden .kube; export HOME=${long}; ${twice}`;
    expect(await container.run(["unshare", "--mount", "sh", "-ec", mounted], { cwd: desk.home, env: desk.env })).toBe(
      "token-admintoken-admin",
    );
  });

  test.runIf(hasOtherUsers)(
    "serves a second user of one file, who can also convert a file whose group is root",
    async () => {
      const desk = workstation();
      const env = { ...desk.env, PATH: `${desk.home}/bin:/usr/bin:/bin`, OPENSSL_CONF: "/dev/null" };
      // Node.js may be in root's home, with its libraries and its OpenSSL configuration.
      await desk.run(`mkdir lib; cp ${process.execPath} bin/node; ldd ${process.execPath} | grep -o '/[^ ]*/bin/[.][^ ]*' | xargs -r cp -t lib
      chmod a+x ..; chmod 1777 tmp; cp -L $(which kubectl) bin; cp -r ${process.cwd()}/dist ${process.cwd()}/package.json .
      printf '#!/bin/sh\\nexec ${desk.home}/bin/node ${desk.home}/dist/cli/main.js "$@"\\n' > bin/kubemoor; chown 1234 . .kube .kube/config`);
      chmodSync(desk.kubeconfig, 0o640);
      const asUser = (command: string) =>
        desk.run(`setpriv --reuid 1234 --regid 1234 --clear-groups sh -ec '${command}'`, { env });
      await asUser(CONVERT);
      expect(statSync(desk.kubeconfig)).toMatchObject({ uid: 1234, gid: 0, mode: 0o100640 });
      expect([await desk.run(WHOAMI), await asUser(WHOAMI)]).toEqual(["token-admin", "token-admin"]);
      expect(await desk.run("find .local .kube/.kubemoor -user root 2> /dev/null || true")).toBe("");
    },
  );

  test("keeps no descriptor of its caller", async () => {
    const desk = workstation();
    const locked = `bash -ec 'exec 200> lock; flock -n 200; ${WHOAMI}'`;
    expect(await desk.run(`${CONVERT}; ${locked}; ${locked}`)).toBe("token-admintoken-admin");
  });

  test("goes on serving a long-lived client whose temporary kubeconfig is gone", async () => {
    const desk = workstation();
    await desk.run(`${CONVERT} --idle 4s`);
    const proxy = desk.spawn("exec kubectl proxy --unix-socket=api.sock");
    onTestFinished(async () => void (await proxy.stop()));
    const read = async () => (await request({ socketPath: `${desk.home}/api.sock`, path: "/api" })).status;
    await proxy.until("a read", async () => (await read()) === 200);
    await desk.run("rm -r .kube");
    for (let second = 0; second < 5; second++) expect(await sleep(1000).then(read)).toBe(200);
  });

  test("lets Python log in once and run the plugin once for 20 reads, and outlives its idle time for it", async () => {
    const status = { token: TOKENS.admin, expirationTimestamp: new Date(Date.now() + 3_600_000).toISOString() };
    const answer = { apiVersion: "client.authentication.k8s.io/v1", kind: "ExecCredential", status };
    const desk = workstation({ exec: { apiVersion: answer.apiVersion, command: "login", interactiveMode: "Never" } });
    writeFileSync(`${desk.home}/bin/login`, `#!/bin/sh\necho login >> ~/runs\necho '${JSON.stringify(answer)}'\n`, {
      mode: 0o755,
    });
    await desk.run(`${CONVERT} --idle 8s; sed -i '1a echo $1 >> ~/runs' bin/kubemoor; : > runs`);
    const read = "client.CoreV1Api().list_namespace()";
    await desk.run(
      `${PYTHON} -c "import time; from kubernetes import client, config; config.load_kube_config(); [${read} for _ in range(20)]; time.sleep(9); ${read}"`,
    );
    expect(readFileSync(`${desk.home}/runs`, "utf8")).toBe("credential\nlogin\ncredential\n");
  });
});

test("an address from a local port gets no token for a certificate in its own name", async () => {
  const dir = await lab.cluster.pki.issueEtcd([lab.hub.ipv4]);
  const received: string[] = [];
  const stranger = createTlsServer(dir.pems, (socket) =>
    socket.on("data", (data) => received.push(String(data))).on("error", () => {}),
  );
  const hints = JSON.stringify({ replicas: [{ address: `${lab.hub.ipv4}:7900`, state: "healthy" }] });
  const admin = createServer((_, response) => response.end(hints));
  let connections = 0;
  stranger.on("connection", () => connections++).listen(7900);
  admin.listen(7446, "127.0.0.1");
  onTestFinished(() => void [stranger, admin].map((each) => each.close()));
  const cluster = { "certificate-authority-data": btoa(dir.pems.ca) };
  const path = lab.cluster.kubeconfig({
    server: "10.77.0.99:1",
    user: { token: "secret" },
    cluster,
  });
  expect((await kubemoor(lab.hub, ["nodes", "--kubeconfig", path])).code).toBe(1);
  expect([connections > 0, received]).toEqual([true, []]);
});
