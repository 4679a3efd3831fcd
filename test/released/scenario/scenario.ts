import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Agent } from "../../../lab/network/agent.js";
import { Cluster } from "../../../lab/cluster/cluster.js";
import type { Host } from "../../../lab/network/host.js";
import type { LabProcess } from "../../../lab/process.js";
import type { Build } from "../build.js";
import { CUSTOM_RESOURCES, LOAD_BALANCER_STATUS, NODE_NAME, OBJECTS, SERVICES } from "./objects.js";

const TRACE_VARIABLES = new URL("trace-variables.js", import.meta.url).href;
/** This is twice a command's own deadline for the API. A call that runs longer has become a daemon, or hangs. */
const CALL_TIMEOUT_MS = 30_000;

// Names resolve from the scenario's hosts file alone, so that the machine's DNS neither answers nor delays.
const WITH_OWN_RESOLVER = [
  "mount --bind hosts /etc/hosts",
  "{ [ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf; }",
  'exec "$@"',
].join(" && ");

/** The proxy's flags. The last two keep it from settings that belong to the real machine. */
export const PROXY = "proxy --cluster-cidr 10.244.0.0/16,fd44::/16 --conntrack-max-per-core 0 --oom-score-adj 0";

export interface CallOptions {
  readonly env?: Readonly<Record<string, string>>;
  readonly host?: Host;
}

export interface CallResult {
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

/** A cluster of two replicas, and a node on which a build runs. Calls name files relatively, so no path gets recorded. */
export class Scenario {
  readonly dir: string;
  /** An HTTP client on the node. */
  readonly http: Agent;

  private constructor(
    readonly build: Build,
    readonly cluster: Cluster,
    readonly node: Host,
  ) {
    this.dir = cluster.path("scenario");
    this.http = new Agent(node);
    this.writeFile("hosts", "10.77.0.11 api.example.test\n");
    cluster.kubeconfig({ server: "10.77.0.11:6443", path: join(this.dir, "admin.conf") });
  }

  static async start(build: Build): Promise<Scenario> {
    const cluster = await Cluster.start({ replicas: 2, dualStack: true });
    const scenario = new Scenario(build, cluster, await cluster.network.addHost(NODE_NAME, 21));
    await cluster.kubectl(["apply", "--filename=-"], await scenario.output("manifests crds"));
    await cluster.kubectl(["wait", "--for=condition=Established", "crd", "--all"]);
    for (const [collection, object] of [...OBJECTS, ...CUSTOM_RESOURCES])
      await scenario.api("POST", collection, object);
    await scenario.api("PATCH", `${SERVICES}/web/status`, LOAD_BALANCER_STATUS);
    return scenario;
  }

  /** Starts the executable. No argument in `commandLine` may hold a space. */
  spawn(commandLine: string, { env, host = this.node }: CallOptions = {}): LabProcess {
    const executable = [process.execPath, "--import", TRACE_VARIABLES, this.build.executable];
    const args = commandLine.split(" ").filter(Boolean);
    return host.spawn(["unshare", "--mount", "sh", "-c", WITH_OWN_RESOLVER, "sh", ...executable, ...args], {
      cwd: this.dir,
      input: "",
      // The default state folder is on the real machine.
      env: { VARIABLE_TRACE: "variables", ...(env ?? { KUBECONFIG: "admin.conf", KUBEMOOR_STATE_DIR: "state" }) },
    });
  }

  async call(commandLine: string, options?: CallOptions): Promise<CallResult> {
    const running = this.spawn(commandLine, options);
    const timer = setTimeout(() => running.signal("SIGKILL"), CALL_TIMEOUT_MS);
    const code = await running.exited;
    clearTimeout(timer);
    return { code, stdout: running.stdout, stderr: running.stderr };
  }

  /** Rejects unless the call exits with 0. */
  async output(commandLine: string, options?: CallOptions): Promise<string> {
    const { code, stdout, stderr } = await this.call(commandLine, options);
    if (code !== 0) throw new Error(`kubemoor ${commandLine} exited with ${code}: ${stderr}`);
    return stdout;
  }

  /** Rejects unless the apiserver accepts the request. */
  async api<T = unknown>(method: string, path: string, object?: object): Promise<T> {
    const { status, body } = await this.cluster.replicaAt("cp-1").request(path, method, object);
    if (status >= 300) throw new Error(`${method} ${path}: ${body}`);
    return JSON.parse(body) as T;
  }

  readFile(name: string): string {
    return readFileSync(join(this.dir, name), "utf8");
  }

  writeFile(name: string, content: string): void {
    mkdirSync(dirname(join(this.dir, name)), { recursive: true });
    writeFileSync(join(this.dir, name), content);
  }

  close(): Promise<void> {
    return this.cluster.close();
  }
}
