import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";

const manifests = (...args: string[]) =>
  spawnSync(process.execPath, ["dist/cli/main.js", "manifests", ...args], { encoding: "utf8" });
const GIVEN = ["--server", "10.0.0.11, [fd00::12]", "--image", "example.com/kubemoor:1"];

test("kube-proxy's settings carry over to the DaemonSet, without its kubeconfig", () => {
  const { stdout } = manifests("proxy", ...GIVEN, "--proxy-config", "test/fixtures/kubeadm-kube-proxy.conf");
  const [daemonSet, ...others] = parseAllDocuments(stdout).map((each) => each.toJS());
  expect(others).toEqual([]);
  expect(daemonSet.spec.template.spec.containers[0].args.slice(0, 6)).toEqual([
    "--server=10.0.0.11:6443,[fd00::12]:6443",
    "--cluster-cidr=10.244.0.0/16",
    "--nodeport-addresses=all,127.0.0.1/32",
    "--drop-unallocated=false",
    "--conntrack-tcp-be-liberal=true",
    "--oom-score-adj=0",
  ]);
});

test("the cluster's parts need no --server, and a warning says what that relies on", () => {
  const { status, stdout, stderr } = manifests("--image", "example.com/kubemoor:1");
  expect([status, stdout.includes("--server")]).toEqual([0, false]);
  expect(stderr).toContain("every node must run one");
});

test("the balancer's parts follow a node whose port and paths are not kubeadm's", () => {
  const layout = [
    "--listen",
    "7455,[::1]:7455",
    "--kubeconfig",
    "/system/kubelet/kubeconfig",
    "--pki-dir",
    "/system/kubelet",
    "--state-dir",
    "/var/mnt/state",
  ];
  const print = (part: string) => manifests(part, ...GIVEN, ...layout).stdout;
  expect(print("balancer-socket")).toContain("ListenStream=127.0.0.1:7455\nListenStream=[::1]:7455\n");
  expect(print("balancer-service")).toMatch(
    /--kubeconfig=\/system\/kubelet\/kubeconfig .*ReadWritePaths=-\/var\/mnt\/state\n/s,
  );
  const { containers, volumes } = parseAllDocuments(print("balancer-pod"))[0]!.toJS().spec;
  expect(containers[0].args).toContain("--listen=127.0.0.1:7455,[::1]:7455");
  expect(volumes.map(({ hostPath }: { hostPath: { path: string } }) => hostPath.path)).toEqual([
    "/system/kubelet",
    "/var/mnt/state",
  ]);
});

test.each([
  [["balancer-service", ...GIVEN, "--state-dir", "/a b\nExecStart=x"], "is not an absolute path"],
  [["balancer-pod", ...GIVEN, "--kubeconfig", "kubelet.conf"], "is not an absolute path"],
  [["controller", ...GIVEN, "--kubeconfig", "/etc/x"], "--kubeconfig is for the balancer's parts"],
  [["balancer-service"], "give the apiservers with --server"],
  [["--server", "cp"], "give kubemoor's image"],
  [["--server", "cp", "--image", "x\nkind: Secret"], "is not one"],
  [["balancer-service", "--server", "cp;reboot"], "neither an IP address nor a DNS name"],
  [["balancer-pod", "crds", ...GIVEN], "ask for it alone"],
])("%j is refused", (args, message) => {
  expect(manifests(...args)).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining(message) });
});

test("a pod's probes go to the admin address that it was given", () => {
  const { stdout } = manifests("balancer-pod", ...GIVEN, "--admin-listen", "[::1]:7446");
  expect(stdout.match(/host: .*/g)).toEqual(Array(2).fill(expect.stringMatching(/^host: "?::1"?$/)));
});
