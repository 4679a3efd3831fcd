// Gives lab processes a cgroup of their own, as systemd gives a unit one.
import { createCgroup, isEmpty, removeCgroup } from "../kubeadm/cgroups.js";
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";
import { waitFor } from "../wait.js";

export class LabCgroup {
  private readonly folders = createCgroup();
  private readonly processes: LabProcess[] = [];

  spawn(host: Host, command: readonly string[]): LabProcess {
    const started = host.spawn([
      "sh",
      "-c",
      'echo $$ > "$0/cgroup.procs" && exec "$@"',
      this.folders[0] ?? "",
      ...command,
    ]);
    this.processes.push(started);
    return started;
  }

  async close(): Promise<void> {
    await Promise.all(this.processes.map((each) => each.stop()));
    await waitFor("the cgroup to empty", () => isEmpty(this.folders));
    removeCgroup(this.folders);
  }
}
