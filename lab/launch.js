// The entry point of `npm test`, `npm run demo` and `npm run bench`. It is plain JavaScript with no dependencies,
// because on a fresh clone it is what installs them.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ensureReleaseInputs, prepareRelease } from "../release/inputs.js";
import { ensureEtcd } from "./setup/etcd.js";
import { ensureFirewalls } from "./setup/firewalls.js";
import { ensureGoClient } from "./setup/go-client.js";
import { ALL_KERNELS, ensureKernels, USUAL_KERNEL, whyNoGuests } from "./setup/kernels.js";
import { ensureNewerNft } from "./setup/newer-nft.js";
import { ensureNodeRoot } from "./setup/node-root.js";
import { ensureRelease } from "./setup/release.js";
import { inSandbox } from "./setup/sandbox.js";
import {
  ensureDebianPackages,
  ensureFromConda,
  ensureNpmPackages,
  ensurePrograms,
  runAllOrExit,
  runOrExit,
  SetupError,
} from "./setup/install.js";

const root = fileURLToPath(new URL("..", import.meta.url));
const [task, ...args] = process.argv.slice(2);
const vitest = (project) => [process.execPath, "node_modules/vitest/vitest.mjs", "run", "--project", project, ...args];
const script = (path) => [process.execPath, "--import", "tsx", path, ...args];

/** `npm test -- test/lab/x.test.ts` runs only the project that holds that file. */
function wanted(project) {
  const paths = args.filter((arg) => arg.startsWith("test/") && existsSync(join(root, arg)));
  return paths.length === 0 || paths.some((path) => path.startsWith(`test/${project}`));
}

/** These files time failure detection, so they have the machine to themselves. */
const TIMED = ["failover", "ready-and-wrong", "stacked-etcd", "service-ip", "library", "system"].map(
  (name) => `test/lab/${name}.test.ts`,
);
/** The other files mostly wait, so two sandboxes take them in turn. These are the longest, and go first, so that both end together. */
const LONGEST = ["kubeadm", "replicas", "soak", "staleness", "discovery", "kernel", "released"];
const LANES = 2;

/** These map a program, or a file, to its Debian package. */
const RELEASE_TESTERS = {
  "ansible-lint": "ansible-lint",
  "ansible-playbook": "ansible-core",
  fish: "fish",
  lintian: "lintian",
  "qemu-aarch64": "qemu-user",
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

async function prepareLab() {
  await ensureLabPrograms("test");
  await ensureNewerNft();
  await ensureRelease();
  await ensureNodeRoot();
  await ensureReleaseInputs("amd64");
  const obstacle = whyNoGuests();
  if (obstacle) console.error(`Skipping the tests on Linux ${USUAL_KERNEL}: ${obstacle}.`);
  else await ensureKernels([USUAL_KERNEL]);
}

async function runEveryTest() {
  // The installers wait for the network, and the unit tests need none of what they install.
  await Promise.all([prepareLab(), runAllOrExit([vitest("unit")], 1)]);
  const all = readdirSync("test/lab").map((name) => `test/lab/${name}`);
  const shared = new Set([
    ...LONGEST.map((name) => `test/lab/${name}.test.ts`),
    ...all.filter((file) => !TIMED.includes(file)),
  ]);
  const jobs = [...shared].map((file) => inSandbox([...vitest("lab"), file]));
  await runAllOrExit(jobs.toSpliced(LONGEST.length, 0, vitest("outside")), LANES);
  runOrExit(inSandbox([...vitest("lab"), ...TIMED]));
}

const tasks = {
  unit: () => runOrExit(vitest("unit")),
  async test() {
    if (args.length === 0) return runEveryTest();
    await (wanted("lab") ? prepareLab() : ensureLabPrograms("test"));
    if (wanted("unit")) runOrExit(vitest("unit"));
    if (wanted("lab")) runOrExit(inSandbox(vitest("lab")));
    if (wanted("outside")) runOrExit(vitest("outside"));
  },
  async "test-hosts"() {
    await ensureLabPrograms("test");
    const obstacle = whyNoGuests();
    if (obstacle) throw new SetupError(`The tests on other kernels cannot run here: ${obstacle}.`);
    await ensureKernels(ALL_KERNELS);
    await ensureFirewalls();
    await ensureRelease();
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
    runOrExit([process.execPath, "--import", "tsx", "release/main.ts"]);
    runOrExit(inSandbox(vitest("release")));
  },
  async "test-worst-case"() {
    await ensureLabPrograms("test");
    runOrExit(inSandbox(vitest("worst-case")));
  },
  async "test-newer"() {
    await ensureLabPrograms("test");
    runOrExit([process.env.NEWER_NODE, "lab/launch.js", "test", ...args]);
  },
  async "test-independence"() {
    await ensureLabPrograms("test");
    runOrExit(script("lab/independence.ts"));
  },
  async demo() {
    await ensureLabPrograms("demo");
    runOrExit(inSandbox(script("lab/demo.ts")));
  },
  async bench() {
    await ensureLabPrograms("bench");
    await ensureReleaseInputs("amd64");
    await ensureRelease();
    runOrExit(inSandbox(script("bench/main.ts")));
  },
  async soak() {
    await ensureLabPrograms("test");
    runOrExit(inSandbox(script("lab/soak/main.ts")));
  },
  async "record-release"() {
    await ensureLabPrograms("test");
    runOrExit(script("test/released/record-release.ts"));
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
