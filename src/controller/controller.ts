import type { Endpoint } from "../base/address.js";
import { createAdminServer, type AdminRoutes } from "../daemon/admin-server.js";
import { Port } from "../daemon/port.js";
import { type Log, Problems } from "../daemon/log.js";
import { MetricsRegistry, one } from "../daemon/metrics.js";
import { VERSION } from "../base/version.js";
import { type Access, openSession, type Session } from "../kube/session.js";
import { NodeInitialiser } from "../node-init/initialiser.js";
import { ReplicaPublisher } from "../replicas/publish/publisher.js";
import { LeaderElection } from "../kube/leader-election.js";

export interface ControllerSettings extends Access {
  readonly stateDir: string | undefined;
  readonly allowedSubnets: readonly string[];
  readonly replicaInterval: number;
  readonly leaseDuration: number;
  readonly controllerListen: Endpoint | undefined;
}

/** Runs the cluster-wide jobs for as long as it is the leader. This class only wires the parts together. */
export class Controller {
  private readonly problems: Problems;
  private readonly metrics = new MetricsRegistry();
  private session: Session | undefined;
  private election: LeaderElection | undefined;
  private nodes: NodeInitialiser | undefined;
  private replicas: ReplicaPublisher | undefined;

  constructor(
    private readonly settings: ControllerSettings,
    private readonly log: Log,
  ) {
    this.problems = new Problems(log);
    this.metrics.gauge(
      "kubemoor_controller_leader",
      "1 while this controller leads.",
      [],
      one(() => Number(this.election?.isLeader ?? false)),
    );
    this.metrics.gauge(
      "kubemoor_controller_nodes",
      "Nodes, by the reason in their AddressesAssigned condition.",
      ["reason"],
      () => Array.from(this.nodes?.census() ?? [], ([reason, count]) => [{ reason }, count]),
    );
    this.metrics.gauge(
      "kubemoor_control_plane_condition",
      "1 for each condition's present status and reason.",
      ["type", "status", "reason"],
      () =>
        (this.replicas?.status?.conditions ?? []).map(({ type, status, reason = "" }) => [{ type, status, reason }, 1]),
    );
    this.metrics.gauge(
      "kubemoor_control_plane_replica",
      "1 for each replica's present state.",
      ["name", "state", "drained"],
      () =>
        (this.replicas?.replicas ?? []).map(({ spec, status }) => [
          { name: status?.name ?? "", state: status?.state ?? "", drained: String(spec.drained ?? false) },
          1,
        ]),
    );
  }

  async start(): Promise<void> {
    const { settings, log, problems } = this;
    const session = (this.session = await openSession(settings, { log, problems }));
    const routes: AdminRoutes = {
      // Restarting the controller cannot mend the control plane, so liveness does not depend on it.
      "/healthz": () => ({ body: "ok\n" }),
      "/readyz": () =>
        session.client.pool.isServing ? { body: "ok\n" } : { status: 503, body: "no apiserver is healthy\n" },
      "/metrics": () => this.metrics.page(),
    };
    const { controllerListen: listen } = settings;
    if (listen) await new Port(createAdminServer(routes), listen, problems, { flag: "--controller-listen" }).open();

    log.info({ version: VERSION }, "waiting to lead");
    this.election = new LeaderElection(session.api, settings.leaseDuration, problems, (isLeader) =>
      isLeader ? this.lead(session) : this.stepDown(),
    );
    this.election.start();
  }

  async stop(): Promise<void> {
    await this.election?.stop();
    await this.session?.client.close();
  }

  private lead(session: Session): void {
    const { settings, log, problems } = this;
    log.info({}, "leading");
    this.nodes = new NodeInitialiser(session, { allowedSubnets: settings.allowedSubnets, log, problems });
    this.replicas = new ReplicaPublisher(session, { intervalMs: settings.replicaInterval, log, problems });
  }

  private stepDown(): void {
    this.log.info({}, "no longer leading");
    this.nodes?.close();
    this.replicas?.close();
    this.nodes = this.replicas = undefined;
  }
}
