import { createHmac } from "node:crypto";
import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { kubemoor, useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 1 });
const server = () => lab.cluster.replicas[0]!;
const adopt = (path: string, listener: string, ...flags: string[]) =>
  kubemoor(lab.hub, ["kubeconfig", path, "--listen", listener, ...flags]);

test("the printed file works for kubectl with kubeadm's certificates, and gives the balancer its seeds", async () => {
  const { stdout } = await adopt(lab.cluster.kubeconfig({ server: server().address }), "7901");
  const path = lab.cluster.writeFile("adopted", stdout);
  const balancer = await lab.balancer(["--kubeconfig", path, "--listen", "7901"]);
  expect((await balancer.untilHealthy(1)).seeds).toEqual([server().address]);
  expect(await lab.hub.run(["kubectl", "--kubeconfig", path, "auth", "whoami"])).toContain("system:masters");

  // kubectl rewrites the whole file for any change, and the seeds must come through that.
  await lab.hub.run(["kubectl", "--kubeconfig", path, "config", "set-context", "--current", "--namespace=x"]);
  expect((await adopt(path, "7901")).stdout).toBe(readFileSync(path, "utf8"));
});

test("--write keeps the mode, comments and link, leaves a backup, and does nothing a second time", async () => {
  const balancer = await lab.balancer();
  const original = `# mine\n${readFileSync(lab.kubeletConf, "utf8")}`;
  const [path, link] = [lab.cluster.writeFile("kubelet.conf", original), lab.cluster.path("link")];
  chmodSync(path, 0o640);
  symlinkSync(path, link);

  expect(await adopt(link, balancer.address, "--write")).toMatchObject({
    code: 0,
    stderr: expect.stringContaining(`${path}.before-kubemoor`),
  });
  expect(readFileSync(path, "utf8")).toMatch(new RegExp(`^# mine\n.*server: https://${balancer.address}`, "s"));
  expect(readFileSync(`${path}.before-kubemoor`, "utf8")).toBe(original);
  expect([path, `${path}.before-kubemoor`].map((file) => statSync(file).mode & 0o777)).toEqual([0o640, 0o640]);
  expect(lstatSync(link).isSymbolicLink()).toBe(true);
  expect((await adopt(link, balancer.address, "--write")).stderr).toContain("already points");
});

test("--write changes nothing unless a request through the balancer succeeds", async () => {
  const balancer = await lab.balancer();
  for (const [listener, token, message] of [
    ["127.0.0.1:1", "any", "start `kubemoor balancer` first"],
    [balancer.address, "expired", "answered 401"],
  ]) {
    const path = lab.cluster.kubeconfig({ server: server().address, user: { token } });
    const before = readFileSync(path, "utf8");
    expect(await adopt(path, listener!, "--write")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(message!),
    });
    expect([readFileSync(path, "utf8"), existsSync(`${path}.before-kubemoor`)]).toEqual([before, false]);
  }
});

// These tests check that the real binaries do what docs/day-two.md says of joining.
describe("joining", () => {
  const [id, secret] = ["abcdef", "0123456789abcdef"];

  test("a kubelet's TLS bootstrap drops tls-server-name and the seeds", async () => {
    const { cluster, hub } = lab;
    const balancer = await lab.balancer();
    const bootstrap = cluster.writeFile(
      "bootstrap",
      (await adopt(cluster.kubeconfig({ server: server().address, user: { token: "t" } }), balancer.address)).stdout,
    );
    const [written, root] = [cluster.path("kubelet.conf"), cluster.path("kubelet")];
    mkdirSync(root);
    const flags = [
      `--bootstrap-kubeconfig=${bootstrap}`,
      `--kubeconfig=${written}`,
      `--root-dir=${root}`,
      `--cert-dir=${root}`,
      "--rotate-certificates",
    ];
    const kubelet = hub.spawn(["kubelet", ...flags, "--container-runtime-endpoint=unix:///run/none.sock"]);
    onTestFinished(async () => void (await kubelet.stop()));
    const text = await kubelet.until("its kubeconfig", () => readFileSync(written, "utf8"));
    expect(text).toContain(`server: https://${balancer.address}`);
    expect(text).not.toMatch(/tls-server-name|kubemoor\.io/);
  });

  test("kubeadm join works through the balancer only once the certificate names loopback", async () => {
    const { cluster, hub } = lab;
    const admin = cluster.kubeconfig({ server: server().address, cluster: { "tls-server-name": "kubernetes" } });
    const config = `${cluster.pki.dir}/cp-1/kubeadm.yaml`;
    await hub.run(["kubeadm", "init", "phase", "bootstrap-token", "--kubeconfig", admin, "--config", config]);
    await hub.run(["kubeadm", "token", "create", `${id}.${secret}`, "--kubeconfig", admin]);
    // This is the signature that a controller-manager's bootstrap signer would add.
    const info = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
    const encode = (text: string) => Buffer.from(text).toString("base64url");
    const header = encode(`{"alg":"HS256","kid":"${id}"}`);
    const signature = createHmac("sha256", secret).update(
      `${header}.${encode(JSON.parse((await server().request(info)).body).data.kubeconfig)}`,
    );
    await server().request(info, "PATCH", {
      data: { [`jws-kubeconfig-${id}`]: `${header}..${signature.digest("base64url")}` },
    });

    const node = await cluster.network.addHost("joiner", 22);
    const onNode = await lab.balancer(["--server", server().address], { host: node });
    const join = async () => {
      const path = cluster.path("join.yaml");
      const bootstrapToken = {
        token: `${id}.${secret}`,
        apiServerEndpoint: onNode.address,
        unsafeSkipCAVerification: false,
        caCertHashes: [cluster.pki.caHash],
      };
      const nodeRegistration = { criSocket: "unix:///run/none.sock", ignorePreflightErrors: ["all"] };
      writeFileSync(
        path,
        stringify({
          apiVersion: "kubeadm.k8s.io/v1beta4",
          kind: "JoinConfiguration",
          discovery: { bootstrapToken },
          nodeRegistration,
          timeouts: { discovery: "3s", kubernetesAPICall: "1s" },
        }),
      );
      const run = node.spawn(["kubeadm", "join", "phase", "preflight", "--config", path, "-v=1"]);
      await run.exited;
      return run.stderr;
    };
    expect(await join()).toMatch(/certificate is valid for .*, not 127\.0\.0\.1/);

    onTestFinished(() => server().restart({}));
    await server().restart({ certificateNames: ["127.0.0.1"] });
    await onNode.untilHealthy(1);
    expect(await join()).toContain("TLS certificate validates against pinned roots");
  });
});
