// A machine outside the cluster, on which a user has installed kubemoor.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import type { LabProcess, SpawnOptions } from "../process.js";
import { KUBEMOOR } from "./kubemoor.js";

export class Workstation {
  readonly home: string;
  readonly env: Readonly<Record<string, string>>;

  constructor(
    cluster: Cluster,
    readonly host: Host,
    executable: readonly string[] = KUBEMOOR,
  ) {
    this.home = cluster.path("home");
    for (const dir of ["bin", "tmp", ".kube"]) mkdirSync(join(this.home, dir), { recursive: true });
    writeFileSync(join(this.home, "bin/kubemoor"), `#!/bin/sh\nexec ${executable.join(" -- ")} "$@"\n`, {
      mode: 0o755,
    });
    this.env = { HOME: this.home, TMPDIR: join(this.home, "tmp"), PATH: `${this.home}/bin:${process.env.PATH}` };
  }

  get kubeconfig(): string {
    return join(this.home, ".kube/config");
  }

  /** Starts a shell command in the user's home. */
  spawn(command: string, options?: SpawnOptions): LabProcess {
    return this.host.spawn(["sh", "-ec", command], {
      input: "",
      cwd: this.home,
      ...options,
      env: { ...this.env, ...options?.env },
    });
  }

  run(command: string, options?: SpawnOptions): Promise<string> {
    return this.spawn(command, options).output();
  }

  /** Gives the ids of this user's processes whose command line holds `text`. */
  processes(text: string = ""): number[] {
    const isOurs = (pid: string): boolean => {
      try {
        const [environment, line] = ["environ", "cmdline"].map((file) => readFileSync(`/proc/${pid}/${file}`, "utf8"));
        return Boolean(environment?.includes(`HOME=${this.home}\0`) && line?.includes(text));
      } catch {
        // It has just ended.
        return false;
      }
    };
    return readdirSync("/proc")
      .filter((name) => /^\d+$/.test(name) && isOurs(name))
      .map(Number);
  }

  /** Kills the balancers that this user's clients have started. */
  killBalancers(): void {
    for (const pid of this.processes("on-demand-balancer")) process.kill(pid, "SIGKILL");
  }
}
