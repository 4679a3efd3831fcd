// The entry point of `npm test`, `npm run demo` and `npm run bench`. It is plain JavaScript with no dependencies,
// because on a fresh clone it is what installs them.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ensureReleaseInputs, prepareRelease } from "../release/inputs.js";
import { ensureEtcd } from "./setup/etcd.js";
import { ensureFirewalls } from "./setup/firewalls.js";
import { ensureGoClient } from "./setup/go-client.js";
import { ALL_KERNELS, ensureKernels, USUAL_KERNEL, whyNoGuests } from "./setup/kernels.js";
import { ensureNewerNft } from "./setup/newer-nft.js";
import { ensureNodeRoot } from "./setup/node-root.js";
import { ensureRelease, ensureReleasedFiles } from "./setup/release.js";
import { ensureSelinuxPolicy } from "./setup/selinux.js";
import { useThrowawayKey } from "./setup/signing-key.js";
import { labFiles, projectOf } from "./test-files.js";
import { inSandbox } from "./setup/sandbox.js";
import {
  ensureDebianPackages,
  ensureFromConda,
  ensureNpmPackages,
  ensureOutsideClients,
  ensurePrograms,
  runAllOrExit,
  runOrExit,
  SetupError,
} from "../setup/install.js";

const root = fileURLToPath(new URL("..", import.meta.url));
const [task, ...args] = process.argv.slice(2);
const vitest = (project) => [process.execPath, "node_modules/vitest/vitest.mjs", "run", "--project", project, ...args];
const script = (path) => [process.execPath, "--import", "tsx", path, ...args];

/** `npm test -- test/proxy` runs only the projects that hold those files. */
function wanted(project) {
  const files = args.filter((arg) => arg.endsWith(".test.ts") && existsSync(join(root, arg)));
  return files.length === 0 || files.some((file) => projectOf(file) === project);
}

/** These files time failure detection, so they have the machine to themselves. */
const TIMED = /\/(failover|library|ready-and-wrong|stacked-etcd|cluster-ip)\.(long\.)?test/;
/** The other files mostly wait, so two sandboxes take them in turn. These are the longest, and go first, so that both end together. */
const LONGEST =
  /\/(controller|reach|operator|adopt-and-revert|on-demand|same-user-same-cluster|staleness|discovery|debian-kernel)\./;
const LANES = 2;

/** Maps each program that the tests of a release need to its Debian package. */
const RELEASE_TESTERS = {
  "ansible-lint": "ansible-lint",
  "ansible-playbook": "ansible-core",
  dnf: "dnf",
  fish: "fish",
  lintian: "lintian",
  matchpathcon: "selinux-utils",
  "qemu-aarch64": "qemu-user",
  semodule: "policycoreutils",
  sesearch: "setools",
  shellcheck: "shellcheck",
  ssh: "openssh-client",
  zsh: "zsh",
};

async function ensureLabPrograms(purpose) {
  await ensurePrograms(purpose);
  await ensureEtcd();
  // The demo must not need Go.
  if (purpose !== "demo") await ensureGoClient();
}

async function prepareLab({ isLong }) {
  await ensureLabPrograms("test");
  await ensureNewerNft();
  await ensureNodeRoot();
  await ensureReleaseInputs("amd64");
  if (!isLong) return;
  await ensureRelease();
  const obstacle = whyNoGuests();
  if (obstacle) console.error(`Skipping the tests on Linux ${USUAL_KERNEL}: ${obstacle}.`);
  else await ensureKernels([USUAL_KERNEL]);
}

async function runLabFiles(files, otherJobs = []) {
  const shared = files.filter((file) => !TIMED.test(file)).sort((a, b) => LONGEST.test(b) - LONGEST.test(a));
  await runAllOrExit([...otherJobs, ...shared.map((file) => inSandbox([...vitest("lab"), file]))], LANES);
  runOrExit(inSandbox([...vitest("lab"), ...files.filter((file) => TIMED.test(file))]));
}

const isLongFile = (file) => file.endsWith(".long.test.ts");

const tasks = {
  unit: () => runOrExit(vitest("unit")),
  async test() {
    if (args.length === 0) {
      // The installers wait for the network, and the unit tests need none of what they install.
      await Promise.all([prepareLab({ isLong: false }), runAllOrExit([vitest("unit")], 1)]);
      return runLabFiles(labFiles().filter((file) => !isLongFile(file)));
    }
    const isLong = args.some(isLongFile) || !args.some((arg) => arg.endsWith(".test.ts"));
    await (wanted("lab") ? prepareLab({ isLong }) : ensureLabPrograms("test"));
    for (const project of ["unit", "lab", "outside"].filter(wanted)) {
      const command = [...vitest(project), "--passWithNoTests"];
      runOrExit(project === "lab" ? inSandbox(command) : command);
    }
  },
  async "test-long"() {
    if (args.length > 0) return tasks.test();
    await prepareLab({ isLong: true });
    await runLabFiles(labFiles().filter(isLongFile), [vitest("outside")]);
  },
  async "test-hosts"() {
    await ensureLabPrograms("test");
    const obstacle = whyNoGuests();
    if (obstacle) throw new SetupError(`The tests on other kernels cannot run here: ${obstacle}.`);
    await ensureKernels(ALL_KERNELS);
    await ensureFirewalls();
    await ensureNodeRoot();
    await ensureReleaseInputs("amd64");
    runOrExit(inSandbox(vitest("hosts")));
  },
  async release() {
    await prepareRelease();
    runOrExit(script("release/main.ts"));
  },
  async "test-release"() {
    await ensureLabPrograms("test");
    await ensureDebianPackages(RELEASE_TESTERS);
    // Debian's Prometheus is built without Kubernetes' service discovery.
    const advice = "It needs a Prometheus with kubernetes_sd_configs. Set PROMETHEUS to its path";
    process.env.PROMETHEUS ??= join(
      await ensureFromConda("prometheus", ["prometheus"], ["prometheus"], advice),
      "prometheus",
    );
    await prepareRelease();
    await ensureNodeRoot({ forRelease: true });
    await ensureReleasedFiles();
    await ensureSelinuxPolicy();
    runOrExit([process.execPath, "--import", "tsx", "release/main.ts", `--key=${useThrowawayKey()}`]);
    runOrExit(inSandbox(vitest("release")));
  },
  async "test-worst-case"() {
    await ensureLabPrograms("test");
    runOrExit(inSandbox(vitest("worst-case")));
  },
  async "test-newer"() {
    await ensureLabPrograms("test");
    for (const suite of args.length === 0 ? ["test", "test-long"] : ["test"])
      runOrExit([process.env.NEWER_NODE, "lab/launch.js", suite, ...args]);
  },
  async "test-independence"() {
    await prepareLab({ isLong: true });
    runOrExit(script("lab/independence.ts"));
  },
  async demo() {
    await ensureLabPrograms("demo");
    runOrExit(inSandbox(script("lab/demo.ts")));
  },
  async bench() {
    await ensureLabPrograms("bench");
    await ensureOutsideClients();
    await ensureNodeRoot();
    await ensureReleaseInputs("amd64");
    await ensureRelease();
    runOrExit(inSandbox(script("bench/main.ts")));
  },
  async soak() {
    await ensureLabPrograms("test");
    runOrExit(inSandbox(script("lab/soak/main.ts")));
  },
};

try {
  process.chdir(root);
  await ensureNpmPackages();
  runOrExit([process.execPath, "build.js"]);
  await tasks[task]();
} catch (error) {
  if (!(error instanceof SetupError)) throw error;
  console.error(`\nThe lab cannot start. ${error.message}`);
  process.exit(1);
}
