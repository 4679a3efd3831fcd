// Stock clients outside the cluster, with a converted kubeconfig and under `kubemoor run`.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:tls";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { type KubeconfigOptions, TOKENS } from "../../lab/cluster/cluster.js";
import { request } from "../../lab/network/http.js";
import { readFirstLine } from "../../lab/nodes/first-line.js";
import { BUSYBOX } from "../../lab/nodes/images.js";
import { Machine } from "../../lab/nodes/machine.js";
import { Workstation } from "../../lab/nodes/workstation.js";
import { sleep } from "../../lab/wait.js";
import { canRunContainers, EVENTUALLY, useCluster } from "../support/lab.js";
import { ManualPage } from "../support/manual.js";

const lab = useCluster({ replicas: 2 });
const PAGE = new ManualPage("outside.md");
const [CONVERT] = PAGE.commands("A balancer on demand");
const [HELM, PYTHON] = ["helm", "python"].map((name) => `${process.env.OUTSIDE_CLIENTS}/${name}`);
const WHOAMI = "kubectl auth whoami -o jsonpath={.status.userInfo.username}";

function workstation(user?: KubeconfigOptions["user"]) {
  const desk = new Workstation(lab.cluster, lab.hub);
  lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, user, path: desk.kubeconfig });
  onTestFinished(() => desk.killBalancers());
  return desk;
}
const configOf = (desk: Workstation) => parse(readFileSync(desk.kubeconfig, "utf8"));
const portOf = (desk: Workstation) => Number(new URL(configOf(desk).clusters.at(-1).cluster.server).port);
const attempt = async (desk: Workstation, command: string) => {
  const running = desk.spawn(command);
  return { code: await running.exited, stderr: running.stderr };
};
function background(desk: Workstation, command: string) {
  const running = desk.spawn(`exec ${command}`);
  onTestFinished(async () => void (await running.stop()));
  return running;
}

/** The plugin counts its runs in a file. */
function withPlugin(desk: Workstation) {
  const credential = {
    apiVersion: "client.authentication.k8s.io/v1beta1",
    kind: "ExecCredential",
    status: { token: TOKENS.admin },
  };
  writeFileSync(
    `${desk.home}/bin/login`,
    `#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> ~/logins\necho '${JSON.stringify(credential)}'\n`,
    { mode: 0o755 },
  );
  const exec = { apiVersion: credential.apiVersion, command: "../bin/login", provideClusterInfo: true };
  lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, user: { exec }, path: desk.kubeconfig });
  return () =>
    readFileSync(`${desk.home}/logins`, "utf8")
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line).spec);
}

describe("a converted kubeconfig", () => {
  test.each(["unplug", "freeze"] as const)(
    "serves kubectl, Helm and Python after the file's own server fails: %s",
    async (fault) => {
      const desk = workstation();
      await desk.run(CONVERT!);
      await lab.inflict(lab.cluster.replicas[0]!, fault);
      await desk.run(`kubectl create configmap ${fault} --dry-run=client -o yaml | kubectl apply -f -`);
      desk.killBalancers();
      mkdirSync(`${desk.home}/chart/templates`, { recursive: true });
      writeFileSync(`${desk.home}/chart/Chart.yaml`, "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
      writeFileSync(
        `${desk.home}/chart/templates/map.yaml`,
        `{ apiVersion: v1, kind: ConfigMap, metadata: { name: helm-${fault} } }`,
      );
      await desk.run(`${HELM} install ${fault} ./chart`);
      desk.killBalancers();
      const script =
        "from kubernetes import client, config; config.load_kube_config(); print([m.metadata.name for m in client.CoreV1Api().list_namespaced_config_map('default').items])";
      expect(await desk.run(`${PYTHON} -c "${script}"`)).toMatch(
        new RegExp(`'${fault}'.*'helm-${fault}'|'helm-${fault}'.*'${fault}'`),
      );
    },
  );

  test.each([
    ["a certificate", undefined, "admin"],
    ["a token", { token: TOKENS.admin }, "token-admin"],
    ["impersonation", { token: TOKENS.admin, as: "someone", "as-groups": ["system:masters"] }, "someone"],
  ])(
    "hands on %s, which only the owner can read and kubectl does not show, and is restored to what it was",
    async (_, user, name) => {
      const desk = workstation(user);
      const before = readFileSync(desk.kubeconfig, "utf8");
      await desk.run(`${CONVERT}; ${CONVERT}`);
      expect(await desk.run(WHOAMI)).toBe(name);
      const secrets = [
        TOKENS.admin,
        lab.cluster.admin.key.split("\n")[1],
        btoa(lab.cluster.admin.key).slice(60, 120),
      ].join("\n");
      // A certificate's key stays in its entry too.
      expect(await desk.run("grep -rlFf - . | sort | xargs stat -c '%a %n'", { input: secrets })).toMatch(
        new RegExp(`^600 ./.kube/.kubemoor/\\w+.json\n${user ? "" : "600 ./.kube/config\n"}$`),
      );
      const shown = await desk.run("kubectl config view");
      expect(secrets.split("\n").filter((secret) => shown.includes(secret))).toEqual([]);
      await desk.run(PAGE.commands("Undoing it")[0]!);
      expect(parse(readFileSync(desk.kubeconfig, "utf8"))).toEqual(parse(before));
    },
  );

  test("runs the user's own plugin with the real server and the terminal, and only once for a long-lived client", async () => {
    const desk = workstation();
    const logins = withPlugin(desk);
    await desk.run(`${CONVERT} --idle 4s; : > logins`);
    await desk.run(`script -qec '${WHOAMI}' /dev/null`);
    expect(logins()).toMatchObject([
      { interactive: true, cluster: { server: `https://${lab.cluster.replicas[0]!.address}` } },
    ]);

    const proxy = background(desk, "kubectl proxy --unix-socket=api.sock");
    const read = async () => (await request({ socketPath: `${desk.home}/api.sock`, path: "/api" })).status;
    await proxy.until("a read", async () => (await read()) === 200);
    for (let second = 0; second < 6; second++) expect(await sleep(1000).then(read)).toBe(200);
    expect(logins()).toHaveLength(2);

    // Its credential expires within 2 s, and the plugin then starts another balancer.
    desk.killBalancers();
    await sleep(2100);
    await expect.poll(read, EVENTUALLY).toBe(200);
    await proxy.stop();
    await expect.poll(() => desk.processes(), EVENTUALLY).toEqual([]);
  });

  test("starts one balancer for fifty kubectls at once, and wakes from a sleep on another network", async () => {
    const host = await lab.cluster.network.addHost("laptop", 31);
    const desk = new Workstation(lab.cluster, host);
    onTestFinished(() => desk.killBalancers());
    lab.cluster.kubeconfig({ server: lab.cluster.replicas[0]!.address, path: desk.kubeconfig });
    await desk.run(CONVERT!);
    expect(new Set(await Promise.all(Array.from({ length: 50 }, () => desk.run(WHOAMI))))).toEqual(new Set(["admin"]));
    const [balancer, ...others] = desk.processes("on-demand-balancer");
    expect(others).toEqual([]);

    process.kill(balancer!, "SIGSTOP");
    await host.ip("address flush dev eth0 to 10.77.0.0/24", "address add 10.77.0.32/24 dev eth0");
    await sleep(5000);
    process.kill(balancer!, "SIGCONT");
    for (let second = 0; second < 5; second++) expect(await sleep(1000).then(() => desk.run(WHOAMI))).toBe("admin");
    expect(desk.processes("on-demand-balancer")).toEqual([balancer]);
  });

  test("takes along the contexts of its cluster entry, names those of another, and converts them with --all", async () => {
    const desk = workstation();
    await desk.run(`kubectl config set-credentials other --token=${TOKENS.other}
      kubectl config set-context sharing --cluster=lab --user=other
      kubectl config set-cluster second --server=https://${lab.cluster.replicas[1]!.address} --certificate-authority=${lab.cluster.pki.dir}/ca.crt
      kubectl config set-context apart --cluster=second --user=other`);
    expect((await attempt(desk, CONVERT!)).stderr).toMatch(
      /the contexts lab, sharing\..*--all converts them too: apart\n/s,
    );
    expect([await desk.run(`${WHOAMI} --context apart`), desk.processes()]).toEqual(["token-other", []]);
    await desk.run(`${CONVERT} --all`);
    const asEach = () =>
      Promise.all(["lab", "sharing", "apart"].map((name) => desk.run(`${WHOAMI} --context ${name}`)));
    expect(await asEach()).toEqual(["admin", "token-other", "token-other"]);
    expect([
      desk.processes("on-demand-balancer").length,
      new Set(configOf(desk).clusters.map(({ cluster }: { cluster: { server: string } }) => cluster.server)).size,
    ]).toEqual([1, 1]);
    await desk.run("kubemoor kubeconfig --restore --all --write; kubemoor stop");
    expect([await asEach(), readFileSync(desk.kubeconfig, "utf8").includes("credential")]).toEqual([
      ["admin", "token-other", "token-other"],
      false,
    ]);
  });

  test("follows a rotated token file at once, under a balancer that runs", async () => {
    const desk = workstation({ tokenFile: "token" });
    writeFileSync(`${desk.home}/.kube/token`, TOKENS.admin);
    await desk.run(CONVERT!);
    for (const name of ["other", "admin"] as const) {
      writeFileSync(`${desk.home}/.kube/token`, TOKENS[name]);
      expect(await desk.run(WHOAMI)).toBe(`token-${name}`);
    }
    expect(desk.processes("on-demand-balancer")).toHaveLength(1);
  });

  test("says when its port is taken, tells the taker nothing, and one command picks another", async () => {
    const desk = workstation();
    await desk.run(CONVERT!);
    // It has a certificate of another CA, and would take any request.
    const dir = await (await lab.cluster.unrelatedPki()).issueServing("taker", lab.hub.ipv4, ["127.0.0.1"]);
    const [cert, key] = ["crt", "key"].map((suffix) => readFileSync(`${dir}/apiserver.${suffix}`));
    let connections = 0;
    const taker = createServer({ cert, key }, (socket) =>
      socket.on("data", () => connections++).on("error", () => {}),
    ).listen(portOf(desk), "127.0.0.1");
    onTestFinished(() => void taker.close());
    const { code, stderr } = await attempt(desk, WHOAMI);
    expect([code, connections]).toEqual([1, 0]);
    await desk.run(/another program has port .* run: (.*)/.exec(stderr)![1]!.replace("FILE", ".kube/config"));
    expect(await desk.run(WHOAMI)).toBe("admin");
  });

  test("is refused, with the file unchanged, for what a plugin cannot hand on or credentials that fail", async () => {
    for (const [user, message] of [
      [{ username: "a", password: "b" }, "use kubemoor run"],
      [{ token: TOKENS.nobody }, "give the apiservers with --server"],
      [{ token: "expired" }, "401"],
    ] as const) {
      const desk = workstation(user);
      const before = readFileSync(desk.kubeconfig, "utf8");
      expect((await attempt(desk, CONVERT!)).stderr).toContain(message);
      expect(readFileSync(desk.kubeconfig, "utf8")).toBe(before);
    }
  });

  describe.runIf(canRunContainers)("with a real kubelet", () => {
    beforeAll(async () => {
      const { cluster } = lab;
      const machine = await Machine.create(cluster, await cluster.network.addHost("worker", 21), 1);
      // This kubelet has only one apiserver to ask about a caller, and that is the one that fails.
      machine.kubeletSettings = {
        authentication: { x509: { clientCAFile: `${cluster.pki.dir}/ca.crt` } },
        authorization: { mode: "AlwaysAllow" },
      };
      await machine.startKubelet("worker");
      await cluster.kubectl(["create", "serviceaccount", "default"]);
      const script = "busybox nc -ll -p 8080 -e echo forwarded & while :; do echo line; sleep 1; done";
      const spec = {
        nodeName: "worker",
        automountServiceAccountToken: false,
        containers: [{ name: "shell", image: BUSYBOX, command: ["sh", "-c", script] }],
      };
      await cluster.replicas[1]!.request("/api/v1/namespaces/default/pods", "POST", {
        metadata: { name: "shell" },
        spec,
      });
      await cluster.kubectl(["wait", "pod/shell", "--for=condition=Ready", "--timeout=90s"]);
    });

    test("serves get --watch, logs -f, exec and port-forward, with the file's own server dead", async () => {
      const desk = workstation();
      await desk.run(CONVERT!);
      const repair = await lab.inflict(lab.cluster.replicas[0]!, "freeze");
      const [watch, logs, forward] = ["get configmaps --watch", "logs -f shell", "port-forward shell 18080:8080"].map(
        (each) => background(desk, `kubectl ${each}`),
      );
      expect(await desk.run("kubectl exec -i shell -- busybox cat", { input: "typed" })).toBe("typed");
      await forward!.until("its port", () => forward!.stdout.includes("Forwarding"));
      expect(await desk.run(readFirstLine("127.0.0.1", 18080))).toBe("forwarded\n");
      await desk.run("kubectl create configmap watched");
      await watch!.until("the event", () => watch!.stdout.includes("watched"));
      const lines = logs!.stdout.length;
      await logs!.until("more lines", () => logs!.stdout.length > lines);
      await repair();
    });
  });
});

test("--restore also undoes a node's rewrite", async () => {
  const [desk, balancer] = [workstation(), await lab.balancer()];
  const before = configOf(desk);
  await desk.run(
    `kubemoor kubeconfig .kube/config --listen ${balancer.address} --write; kubemoor kubeconfig .kube/config --restore --write`,
  );
  expect(configOf(desk)).toEqual(before);
});

describe("kubemoor run", () => {
  const leftovers = (desk: Workstation) => [
    ...desk.processes(),
    ...readdirSync(`${desk.home}/tmp`).filter((name) => name.includes("run")),
  ];

  test("fails over with --server, and with what it discovers, and edits no file", async () => {
    const desk = workstation();
    const before = readFileSync(desk.kubeconfig, "utf8");
    const running = background(
      desk,
      `kubemoor run -- sh -c 'sleep 2; echo started; until [ -e go ]; do sleep 0.1; done; ${WHOAMI}'`,
    );
    await running.until("the command", () => running.stdout.includes("started"));
    await lab.inflict(lab.cluster.replicas[0]!, "unplug");
    await desk.run("touch go");
    expect(await running.output()).toBe("started\nadmin");
    expect(await desk.run(PAGE.commands("One command")[0]!)).toContain("kube-system");
    expect([readFileSync(desk.kubeconfig, "utf8"), leftovers(desk)]).toEqual([before, []]);
  });

  test("serves --token, and a converted file without starting its balancer", async () => {
    const desk = workstation({ token: TOKENS.admin });
    await desk.run(CONVERT!);
    expect(await desk.run(`kubemoor run -- ${WHOAMI}; kubemoor run -- ${WHOAMI} --token ${TOKENS.other}`)).toBe(
      "token-admintoken-other",
    );
    expect(leftovers(desk)).toEqual([]);
  });

  test("gives Python and client-node the context that was asked for, from several files", async () => {
    const desk = workstation({ token: TOKENS.admin });
    const cluster = { "certificate-authority-data": Buffer.from(`# Ő 证书\n${lab.cluster.pki.ca}`).toString("base64") };
    lab.cluster.kubeconfig({
      server: lab.cluster.replicas[0]!.address,
      user: { token: TOKENS.admin },
      cluster,
      path: desk.kubeconfig,
    });
    await desk.run(`cp .kube/config second; export KUBECONFIG=second; kubectl config rename-context lab staging
      kubectl config set-credentials other --token=${TOKENS.other}; kubectl config set-context staging --user=other`);
    const python = `${PYTHON} -c "from kubernetes import client, config; config.load_kube_config(); print(client.AuthenticationV1Api().create_self_subject_review({}).status.user_info.username)"`;
    const node = `node --input-type=module -e "import { KubeConfig } from '${process.cwd()}/node_modules/@kubernetes/client-node/dist/config.js'; const c = new KubeConfig(); c.loadFromDefault(); console.log(c.getCurrentUser().name)"`;
    const run = "KUBECONFIG=.kube/config:second kubemoor run --context staging --";
    expect(await desk.run(`${run} ${python}; ${run} ${node}`)).toBe("token-other\nother\n");
  });

  test("carries the command's edits back and no others, and lets no export name its port", async () => {
    const desk = workstation();
    withPlugin(desk);
    const before = configOf(desk);
    await desk.run(`kubemoor run -- sh -ec 'kubectl config set-credentials new --token=t; kubectl config set-context new --cluster=lab --user=new
      kubectl config set-context lab --namespace=web; kubectl config use-context new'`);
    expect(configOf(desk)).toEqual({
      ...before,
      users: [...before.users, { name: "new", user: { token: "t" } }],
      contexts: [
        { name: "lab", context: { ...before.contexts[0].context, namespace: "web" } },
        { name: "new", context: { cluster: "lab", user: "new" } },
      ],
      "current-context": "new",
    });
    for (const command of ["kubectl config view --flatten", "sh -c 'kubemoor kubeconfig --export'"])
      expect(parse(await desk.run(`kubemoor run --context lab -- ${command}`)).clusters).toEqual(before.clusters);
    const copy = "kubectl config set-cluster copy --server=$(kubectl config view -o jsonpath={..cluster.server})";
    expect((await attempt(desk, `kubemoor run --context lab -- sh -c '${copy}'`)).stderr).toContain(
      'the cluster "copy" is not kept',
    );
    expect([configOf(desk).clusters, leftovers(desk)]).toEqual([before.clusters, []]);
  });

  test("keeps no edit that would undo another, or empty a second file, and converts nothing", async () => {
    const desk = workstation();
    await desk.run("kubectl config set-context other --cluster=lab --user=lab");
    const run = (script: string, flags = "") => attempt(desk, `kubemoor run ${flags} -- sh -ec '${script}'`);
    const both =
      "kubectl config set-context lab --namespace=inner; kubectl config set-context lab --namespace=outer --kubeconfig .kube/config";
    expect((await run(both)).stderr).toContain("has changed that entry meanwhile");
    expect((await run("kubectl config delete-context lab; kubectl config delete-context other")).stderr).toContain(
      "several deletions",
    );
    expect((await run(CONVERT!)).code).toBe(2);
    await run("kubectl config rename-context other renamed", "--context other");
    expect(configOf(desk)).toMatchObject({
      "current-context": "lab",
      contexts: [{ context: { namespace: "outer" } }, { name: "renamed" }],
    });
    await desk.run("kubemoor run --context renamed -- kubectl config use-context renamed");
    expect(configOf(desk)["current-context"]).toBe("renamed");
  });

  test("passes on the exit status, signals and the terminal", async () => {
    const desk = workstation();
    expect((await attempt(desk, "kubemoor run -- sh -c 'exit 7'")).code).toBe(7);
    expect(await attempt(desk, "kubemoor run -- nothing")).toEqual({
      code: 127,
      stderr: expect.stringContaining("nothing is not installed"),
    });
    expect(await desk.run("script -qec 'kubemoor run -- tty' /dev/null")).toContain("/dev/pts/");

    const trapping = background(
      desk,
      `kubemoor run -- sh -c 'trap "exit 9" TERM; echo ready; while :; do sleep 0.1; done'`,
    );
    await trapping.until("the command", () => trapping.stdout.includes("ready"));
    expect(await trapping.stop("SIGTERM")).toBe(9);
    const dying = background(desk, "kubemoor run -- sh -c 'kill -INT $$'");
    await dying.exited;
    expect([dying.child.signalCode, leftovers(desk)]).toEqual(["SIGINT", []]);
  });

  test("leaves nothing behind when it is killed, not even a command that ignores SIGTERM", async () => {
    const desk = workstation();
    const running = background(desk, `kubemoor run -- sh -c 'trap "" TERM; echo ready; exec sleep 100'`);
    await running.until("the command", () => running.stdout.includes("ready"));
    await running.stop("SIGKILL");
    await expect.poll(() => leftovers(desk), EVENTUALLY).toEqual([]);
  });
});
