import type { Apiserver } from "../cluster/apiserver.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";
import { sleep } from "../wait.js";

/** The cluster must audit this user, since only the audit log shows which replica a leader's connection reaches. */
export const LEADER_USER = "leader";
const RETRY_PERIOD_MS = 2000;

let leadersStarted = 0;

/** A real kube-scheduler with the default timings, which exits when it has not renewed its Lease for 10 s. Run one at a time. */
export class Leader {
  private constructor(
    readonly process: LabProcess,
    private readonly cluster: Cluster,
  ) {}

  static async start(cluster: Cluster, host: Host, server: string): Promise<Leader> {
    const kubeconfig = cluster.kubeconfigThrough(server, await cluster.pki.issueUser(LEADER_USER, "system:masters"));
    // With a Lease of its own, it need not wait for the last leader's to expire.
    const lease = `--leader-elect-resource-name=leader-${++leadersStarted}`;
    const process = host.spawn(["kube-scheduler", `--kubeconfig=${kubeconfig}`, "--secure-port=0", lease]);
    await process.until("the Lease", () => /successfully acquired lease/i.test(process.stderr));
    return new Leader(process, cluster);
  }

  /** Resolves to the replica that gets the next renewal, or to undefined if the leader exits first. */
  async nextRenewal(): Promise<Apiserver | undefined> {
    const from = Date.now();
    const find = (): Apiserver | undefined =>
      this.cluster.replicas.find((replica) =>
        replica
          .auditLog()
          .some(({ verb, resource, receivedAt }) => verb === "update" && resource === "leases" && receivedAt > from),
      );
    await this.process.until("a renewal or an exit", () => !this.process.running || find());
    return this.process.running ? find() : undefined;
  }

  /** Freezes the leader's replica until the leader has moved or exited, and resolves to whether it is still the leader. */
  async survivesFreeze(): Promise<boolean> {
    const victim = await this.nextRenewal();
    if (!victim) return false;
    // The fault may come at any time between two renewals.
    await sleep(Math.random() * RETRY_PERIOD_MS);
    const repair = await victim.inflict("freeze");
    await this.nextRenewal();
    await repair();
    return (await this.nextRenewal()) !== undefined;
  }
}
