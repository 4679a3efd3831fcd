import { LabProcess, type SpawnOptions } from "../process.js";

/** A machine in the lab: a network namespace with a hostname, and the processes that run on it. */
export class Host {
  private readonly processes = new Set<LabProcess>();

  private constructor(
    readonly name: string,
    readonly ipv4: string,
    readonly ipv6: string,
    /** This process keeps the namespaces alive. The hub needs none, since it is the sandbox itself. */
    private readonly holder?: LabProcess,
    /** This goes before a command, to run it on the host. */
    private readonly enter: readonly string[] = [],
  ) {}

  static here(name: string, ipv4: string, ipv6: string): Host {
    return new Host(name, ipv4, ipv6);
  }

  /** Returns a host that is not a namespace of the lab's, and runs its commands through `enter`. */
  static behind(name: string, ipv4: string, ipv6: string, enter: readonly string[]): Host {
    return new Host(name, ipv4, ipv6, undefined, enter);
  }

  /** Creates a host that has only a loopback link. */
  static async create(name: string, ipv4: string, ipv6: string): Promise<Host> {
    const prepare = 'hostname "$0" && ip link set lo up && echo ready && exec sleep infinity';
    const holder = new LabProcess(["unshare", "--net", "--uts", "sh", "-c", prepare, name]);
    await holder.until(`the namespaces of ${name}`, () => holder.stdout.includes("ready"));
    // nsenter replaces itself with the command, so signals reach the real process.
    const host = new Host(name, ipv4, ipv6, holder, ["nsenter", `--target=${holder.pid}`, "--net", "--uts", "--"]);
    // Duplicate address detection would keep new links from speaking IPv6 for a second.
    await host.sysctl("net/ipv6/conf/default/accept_dad", "0");
    return host;
  }

  /** The process id that `ip link ... netns` takes. */
  get netns(): number {
    return this.holder?.pid ?? process.pid;
  }

  spawn(command: readonly string[], options?: SpawnOptions): LabProcess {
    const started = new LabProcess([...this.enter, ...command], options);
    this.processes.add(started);
    void started.exited.then(() => this.processes.delete(started));
    return started;
  }

  run(command: readonly string[], options?: SpawnOptions): Promise<string> {
    return this.spawn(command, { input: "", ...options }).output();
  }

  async ip(...lines: readonly string[]): Promise<void> {
    await this.run(["ip", "-batch", "-"], { input: `${lines.join("\n")}\n` });
  }

  async nft(script: string): Promise<void> {
    await this.run(["nft", "-f", "-"], { input: script });
  }

  async sysctl(path: string, value: string): Promise<void> {
    await this.run(["tee", `/proc/sys/${path}`], { input: value });
  }

  async stopProcesses(): Promise<void> {
    await Promise.all([...this.processes].map((running) => running.stop()));
  }

  async destroy(): Promise<void> {
    await this.stopProcesses();
    await this.holder?.stop();
  }
}
