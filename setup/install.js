// Installs what the lab needs and is missing, or says exactly what to install.
import { spawnSync } from "node:child_process";
import { existsSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { capture } from "./capture.js";
import { installQuietly } from "./progress.js";

export class SetupError extends Error {}

const KUBERNETES_VERSION = "1.34.3";
const KUBERNETES_PACKAGES = [`kubernetes-server=${KUBERNETES_VERSION}`, `kubernetes-client=${KUBERNETES_VERSION}`];

/** The tests of version skew use these. */
const OLDER_VERSIONS = ["1.33.4", "1.32.3"];

/** This is the current LTS, which version 2 of the official client needs. */
const NEWER_NODE_VERSION = "26";

/** Version 2 of the official client has a project and a lockfile of its own, since it does not support Node 20. */
const CLIENT_NODE_2 = "lab/peers/client-node-2";

/** These map a program, or a file, to its Debian package. */
const BASIC = {
  ip: "iproute2",
  nft: "nftables",
  conntrack: "conntrack",
  unshare: "util-linux",
  nsenter: "util-linux",
  setpriv: "util-linux",
};
const PEERS = {
  haproxy: "haproxy",
  nginx: "nginx-light",
  "/usr/lib/nginx/modules/ngx_stream_module.so": "libnginx-mod-stream",
};
const CONTAINERS = {
  containerd: "containerd",
  runc: "runc",
  umoci: "umoci",
  skopeo: "skopeo",
  "/usr/lib/cni/ptp": "containernetworking-plugins",
  "/usr/share/doc/busybox-static": "busybox-static",
};
const DEBIAN = {
  demo: BASIC,
  test: {
    ...BASIC,
    ...CONTAINERS,
    git: "git",
    haproxy: "haproxy",
    iptables: "iptables",
    keepalived: "keepalived",
    openssl: "openssl",
    promtool: "prometheus",
    script: "bsdutils",
    "systemd-analyze": "systemd",
  },
  bench: { ...BASIC, ...PEERS, keepalived: "keepalived", wrk: "wrk" },
};

const CONTROL_PLANE = ["kube-apiserver", "kubeadm", "kubectl"];
const KUBERNETES = {
  demo: CONTROL_PLANE,
  test: [...CONTROL_PLANE, "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"],
  bench: [...CONTROL_PLANE, "kube-proxy", "kube-scheduler"],
};

const searchPath = () => process.env.PATH.split(delimiter);
export const isInstalled = (name) =>
  name.startsWith("/") ? existsSync(name) : searchPath().some((dir) => existsSync(join(dir, name)));
const setSearchPath = (...dirs) => (process.env.PATH = dirs.filter(Boolean).join(delimiter));
export const inCache = (name) => join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "kubemoor", name);

export function runOrExit([program, ...args]) {
  const { status } = spawnSync(program, args, { stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}

/** vitest ends with its failures, which fit in this many lines. */
const REPEATED_LINES = 60;

/**
 * Runs the commands in order, `lanes` at a time, and exits after the last if any has failed. The end of each failed
 * command's output comes again at the very end, since a CI service may keep no more than the end of a log.
 */
export async function runAllOrExit(commands, lanes) {
  const [queue, failed] = [[...commands], []];
  const runLane = async () => {
    while (queue.length > 0) {
      const command = queue.shift();
      const { output, failure } = await capture(command, { isEchoed: true });
      if (failure) failed.push({ name: command.at(-1), failure, lines: output.split("\n").slice(-REPEATED_LINES) });
    }
  };
  await Promise.all(Array.from({ length: lanes }, runLane));
  if (failed.length === 0) return;
  for (const { name, failure, lines } of failed)
    console.error(`\nThe run of ${name} ${failure}. Its output ended with:\n${lines.join("\n")}`);
  console.error(`\nThese failed: ${failed.map(({ name }) => name).join(", ")}`);
  process.exit(1);
}

/** Installs the locked packages of the project in `dir`, with npm running on `node`. */
export async function ensureNpmPackages(what = "npm packages", dir = ".", node = process.execPath) {
  const installed = statSync(join(dir, "node_modules/.package-lock.json"), { throwIfNoEntry: false });
  if (installed && installed.mtimeMs >= statSync(join(dir, "package-lock.json")).mtimeMs - 1000) return;
  // npm checks each package's `engines` against the first Node on PATH.
  const PATH = (node === process.execPath ? searchPath() : [dirname(node), ...searchPath()]).join(delimiter);
  const command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"];
  if (!(await installQuietly(what, [command], { cwd: dir, env: { ...process.env, PATH } })))
    throw new SetupError(`\`npm ci\` failed in ${resolve(dir)}. Its output is above.`);
}

/** Leaves PATH so that every program of the task is found. */
export async function ensurePrograms(task) {
  if (process.platform !== "linux") throw new SetupError("It needs Linux. `npm run test:unit` runs anywhere.");
  setSearchPath(process.env.KUBEBUILDER_ASSETS, ...searchPath(), "/usr/sbin", "/sbin");
  await ensureDebianPackages(DEBIAN[task]);
  await ensureKubernetes(KUBERNETES[task]);
  if (task !== "test") return;
  process.env.NEWER_NODE ??= await findNewerNode();
  await ensureOutsideClients();
  const forDns = "It needs coredns, with its kubernetes plugin. Set COREDNS to its path";
  process.env.COREDNS ??= join(await ensureFromConda("coredns", ["coredns"], ["coredns"], forDns), "coredns");
  await ensureNpmPackages("@kubernetes/client-node 2 from npm", CLIENT_NODE_2, process.env.NEWER_NODE);
  for (const version of OLDER_VERSIONS) {
    const variable = `KUBERNETES_${version.split(".").slice(0, 2).join("_")}`;
    const advice = `It needs kube-apiserver ${version} as well. Set ${variable} to its folder`;
    process.env[variable] ??= await ensureFromConda(
      `kubernetes-${version}`,
      [`kubernetes-server=${version}`],
      ["kube-apiserver"],
      advice,
    );
  }
}

export async function ensureOutsideClients() {
  const advice = "It needs helm, and a python with the package kubernetes. Set OUTSIDE_CLIENTS to their folder";
  const packages = ["kubernetes-helm", "python-kubernetes"];
  process.env.OUTSIDE_CLIENTS ??= await ensureFromConda("outside-clients", packages, ["helm", "python"], advice);
}

export async function ensureDebianPackages(needed) {
  const missing = [...new Set(Object.entries(needed).flatMap(([name, pkg]) => (isInstalled(name) ? [] : [pkg])))];
  if (missing.length === 0) return;

  const advice = `Install these Debian packages, or your system's equivalents: ${missing.join(" ")}`;
  if (!isInstalled("apt-get")) throw new SetupError(advice);

  const asRoot = process.getuid() === 0 ? [] : ["sudo", ...(process.stdin.isTTY ? [] : ["--non-interactive"])];
  if (asRoot.length > 0 && process.stdin.isTTY) {
    // sudo asks for the password now, because the progress line would overwrite its prompt.
    const prompt = `--prompt=Password for %p, to install ${missing.join(" ")}: `;
    if (spawnSync("sudo", [prompt, "true"], { stdio: "inherit" }).status !== 0) throw new SetupError(advice);
  }
  const apt = [...asRoot, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"];
  const commands = [
    [...apt, "update"],
    [...apt, "install", "-y", "--no-install-recommends", ...missing],
  ];
  if (!(await installQuietly(`the Debian packages ${missing.join(" ")}`, commands))) throw new SetupError(advice);
}

async function ensureKubernetes(needed) {
  if (needed.every(isInstalled)) return;
  const advice = `It needs ${needed.join(", ")}. Put them on PATH or in the folder that KUBEBUILDER_ASSETS names`;
  // The folder goes first on PATH, so that the programs' versions match.
  setSearchPath(
    await ensureFromConda(`kubernetes-${KUBERNETES_VERSION}`, KUBERNETES_PACKAGES, needed, advice),
    ...searchPath(),
  );
}

async function findNewerNode() {
  if (parseInt(process.versions.node) >= Number(NEWER_NODE_VERSION)) return process.execPath;
  const advice = `It needs Node ${NEWER_NODE_VERSION} as well. Set NEWER_NODE to its path`;
  return join(
    await ensureFromConda(`node-${NEWER_NODE_VERSION}`, [`nodejs=${NEWER_NODE_VERSION}`], ["node"], advice),
    "node",
  );
}

/** Installs conda-forge packages into the user's cache, once. Returns their bin folder. */
export async function ensureFromConda(name, packages, programs, advice) {
  const prefix = inCache(name);
  const bin = join(prefix, "bin");
  if (!programs.every((program) => existsSync(join(bin, program)))) await installFromConda(prefix, packages, advice);
  return bin;
}

export async function installFromConda(prefix, packages, advice, flags = []) {
  const create = [
    "create",
    "--yes",
    "--prefix",
    prefix,
    "--override-channels",
    "--channel",
    "conda-forge",
    ...flags,
    ...packages,
  ];
  const conda = ["micromamba", "mamba", "conda"].find(isInstalled);
  if (!conda) {
    throw new SetupError(
      `${advice}, or install micromamba (https://mamba.readthedocs.io) and run:\n  micromamba ${create.join(" ")}`,
    );
  }
  if (!(await installQuietly(`${packages.join(" ")} from conda-forge into ${prefix}`, [[conda, ...create]])))
    throw new SetupError(`${advice}, or correct what ${conda} reports above and try again.`);
}
