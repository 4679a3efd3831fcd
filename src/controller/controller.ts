import { systemClock } from "../base/time/clock.js";
import { VERSION } from "../base/version.js";
import { type AdminRoutes, createAdminServer } from "../daemon/admin-server.js";
import type { Log } from "../daemon/log.js";
import { MetricsRegistry, one } from "../daemon/metrics.js";
import { Port } from "../daemon/port.js";
import { Problems } from "../daemon/problems.js";
import { LeaderElection, newCandidateIdentity } from "../kube/leader-election.js";
import { Session } from "../kube/session.js";
import { NodeInitialiser } from "../node-init/initialiser.js";
import { drainsIn } from "../replicas/drains-in-force.js";
import { ReplicaPublisher } from "../replicas/publish/publisher.js";
import { CONTROLLER_LEASE, type ControllerSettings } from "./settings.js";

/** Runs the cluster-wide jobs for as long as it is the leader. This class only wires the parts together. */
export class Controller {
  readonly problems: Problems;
  private readonly metrics: MetricsRegistry;
  private session: Session | undefined;
  private election: LeaderElection | undefined;
  private nodes: NodeInitialiser | undefined;
  private replicas: ReplicaPublisher | undefined;
  private lastEvents: Promise<void> | undefined;

  constructor(
    private readonly settings: ControllerSettings,
    private readonly log: Log,
  ) {
    this.problems = new Problems(log);
    this.metrics = new MetricsRegistry(this.problems);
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
      () => Array.from(this.nodes?.countByReason() ?? [], ([reason, count]) => [{ reason }, count]),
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
    this.metrics.gauge(
      "kubemoor_control_plane_replica_contained",
      "1 for each replica that the controller has drained, with the topic of the finding.",
      ["name", "topic"],
      () =>
        drainsIn(this.replicas?.replicas ?? [], []).flatMap(({ name, containment }) =>
          containment ? [[{ name, topic: containment.topic }, 1] as const] : [],
        ),
    );
  }

  async start(): Promise<void> {
    const { settings, log, problems } = this;
    const session = (this.session = await Session.open(settings, { log, problems, dialsDirectly: true }));
    const routes: AdminRoutes = {
      // Restarting the controller cannot repair the control plane, so liveness does not depend on it.
      "/healthz": () => ({ body: "ok\n" }),
      "/readyz": () =>
        session.healthyApiserver ? { body: "ok\n" } : { status: 503, body: "no apiserver is healthy\n" },
      "/metrics": () => this.metrics.page(),
    };
    const { controllerListen: listen } = settings;
    if (listen) await new Port(createAdminServer(routes), listen, problems, { flag: "--controller-listen" }).open();

    log.info({ version: VERSION }, `waiting to lead, on Lease ${CONTROLLER_LEASE.namespace}/${CONTROLLER_LEASE.name}`);
    this.election = new LeaderElection({
      api: session.api,
      lease: CONTROLLER_LEASE,
      identity: newCandidateIdentity(),
      leaseMs: settings.leaseDuration,
      clock: systemClock,
      problems,
      onChange: (isLeader) => (isLeader ? this.lead(session) : this.stepDown()),
    });
    this.election.start();
  }

  async stop(): Promise<void> {
    // The last Events are sent while the Lease is given up, since a slow apiserver could take all the time for either.
    const released = this.election?.stop();
    this.lastEvents = this.nodes?.close() ?? this.lastEvents;
    this.nodes = undefined;
    await Promise.all([released, this.lastEvents]);
    await this.session?.close();
  }

  private lead(session: Session): void {
    const { settings, log, problems } = this;
    log.info({}, "leading");
    this.nodes = new NodeInitialiser(session, { allowedSubnets: settings.allowedSubnets, log, problems });
    this.replicas = new ReplicaPublisher(session, { intervalMs: settings.replicaInterval, log, problems });
  }

  private stepDown(): void {
    this.log.info({}, "no longer leading");
    this.lastEvents = this.nodes?.close() ?? this.lastEvents;
    this.replicas?.close();
    this.nodes = this.replicas = undefined;
  }
}
