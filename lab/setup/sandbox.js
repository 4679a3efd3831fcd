// A sandbox is a private network, process and mount namespace. Its network has no link to the real host, and when its
// first process ends the kernel ends all the others, so a lab leaves nothing behind however it stops.
import { spawnSync } from "node:child_process";
import { SetupError } from "../../setup/install.js";

// The launcher's death kills unshare, whose death kills the sandbox's first process.
const DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"];
const NAMESPACES = ["--net", "--pid", "--mount", "--mount-proc", "--fork", "--kill-child"];

// A private /run holds the lab's files and the locks of the tools it runs. The shell stays, to reap orphans.
const PREPARE = 'mount -t tmpfs lab /run && mkdir /run/kubemoor-lab && ip link set lo up && "$@"; exit $?';

/** Returns the command line that runs `command` in a new sandbox. */
export function inSandbox(command) {
  const unshare = ["unshare", ...(process.getuid() === 0 ? [] : ["--user", "--map-root-user"]), ...NAMESPACES];
  const wrap = (inner) => [...DIE_WITH_PARENT, ...unshare, "sh", "-c", PREPARE, "sandbox", ...inner];

  const [program, ...args] = wrap(["true"]);
  const probe = spawnSync(program, args, { encoding: "utf8" });
  if (probe.status !== 0) {
    throw new SetupError(
      `This system does not let it make namespaces (${probe.error?.message ?? probe.stderr.trim()}).\n` +
        "Run it as root, or allow user namespaces: sysctl kernel.unprivileged_userns_clone=1 on Debian, " +
        "kernel.apparmor_restrict_unprivileged_userns=0 on Ubuntu. In a container, it needs --privileged.",
    );
  }
  return wrap(command);
}
