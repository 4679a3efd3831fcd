import { AFFECTS_TRAFFIC, type Problems } from "../../daemon/problems.js";
import type { Picker } from "../picker/picker.js";
import type { IdentitySource } from "../probing/api-prober.js";
import type { CertificateChecks } from "./certificate-checks.js";
import { describeSharedFault } from "./shared-fault.js";

export const SHARED_FAULT_TOPIC = "all replicas";

export interface FaultReporterContext {
  readonly picker: Picker;
  readonly certificates: CertificateChecks;
  readonly credentials: IdentitySource;
  readonly problems: Problems;
  kubeconfigName(): string | undefined;
}

/** Reports the faults that moving to another replica cannot cure. */
export class FaultReporter {
  private wasEtcdLost = false;

  constructor(private readonly context: FaultReporterContext) {
    context.picker.on("order", () => this.report());
  }

  report(): void {
    const { problems } = this.context;
    problems.set(SHARED_FAULT_TOPIC, this.sharedFault(), AFFECTS_TRAFFIC);
    problems.set("own apiserver", this.rebuiltNode(), AFFECTS_TRAFFIC);
  }

  private sharedFault(): string | undefined {
    const { picker, certificates, kubeconfigName } = this.context;
    const replicas = picker.order.map((replica) => ({
      name: replica.name,
      health: replica.health,
      certificate: certificates.certificateOf(replica),
    }));
    const isAnyReady = replicas.some(({ health }) => health.isReady && health.established.state === "healthy");
    const isEtcdLost = replicas.some(({ health }) => health.lacksEtcd) || (this.wasEtcdLost && !isAnyReady);
    this.wasEtcdLost = isEtcdLost && !picker.isServing;
    return describeSharedFault(replicas, { kubeconfigName: kubeconfigName(), wasEtcdLost: this.wasEtcdLost });
  }

  /** A kubelet on a control-plane node goes straight to its own apiserver, and so would be in one cluster and its pods in another. */
  private rebuiltNode(): string | undefined {
    const { picker, credentials } = this.context;
    const own = picker.order.find(
      ({ state, attributes, endpoint }) =>
        state === "foreign" && attributes.local && endpoint.host === credentials.identity?.serverHost,
    );
    return (
      own &&
      `this node's kubeconfig names its own apiserver ${own.address}, which belongs to another cluster than the one that kubemoor serves here; if this node was reset, run kubemoor adopt node`
    );
  }
}
