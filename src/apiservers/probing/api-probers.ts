import type { Channel, ChannelOptions } from "../../api/channel.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { type Clock, SECOND, sleep } from "../../base/time/clock.js";
import type { Identity } from "../../kubeconfig/credentials.js";
import { ApiProber, type IdentitySource, type ProberContext } from "./api-prober.js";
import type { Replica } from "../health/replica.js";

/** Failure detection's read finds a warm connection even while a routine probe is stuck on the other. */
const IDLE_PROBE_CONNECTIONS = 2;
/** A working replica on a long path has answered by then, even on a new connection. */
const SECOND_OPINION_MS = 2 * SECOND;

export interface ApiProbersOptions {
  readonly credentials: IdentitySource;
  readonly clock: Clock;
  readonly looksAtEtcd: boolean;
  /** No replica accepts the credentials. */
  onRejected(): void;
  replicas(): readonly Replica[];
  openChannel(endpoint: Endpoint, options: Pick<ChannelOptions, "maxIdleConnections" | "onLost">): Channel;
}

/** One prober for each replica, and what they learn together. */
export class ApiProbers implements ProberContext {
  /** The count covers the requests made to probe and discover replicas. */
  requests = 0;
  readyzAllowedAt = -Infinity;
  readonly credentials: IdentitySource;
  readonly clock: Clock;
  readonly looksAtEtcd: boolean;

  constructor(private readonly options: ApiProbersOptions) {
    this.credentials = options.credentials;
    this.clock = options.clock;
    this.looksAtEtcd = options.looksAtEtcd;
  }

  create(endpoint: Endpoint): ApiProber {
    const { replicas, openChannel } = this.options;
    const address = formatEndpoint(endpoint);
    const onLost = (): void => {
      prober.noteInterruption();
      replicas()
        .find((replica) => replica.address === address)
        ?.recheck();
    };
    const prober = new ApiProber(openChannel(endpoint, { maxIdleConnections: IDLE_PROBE_CONNECTIONS, onLost }), this);
    return prober;
  }

  of({ prober }: Replica): ApiProber {
    return prober as ApiProber;
  }

  rejectedByAll(identity: Identity): void {
    this.credentials.rejected(identity);
    this.options.onRejected();
  }

  async findAccepting(identity: Identity, rejecting: ApiProber): Promise<string | undefined> {
    const others = this.options
      .replicas()
      .filter((replica) => replica.prober !== rejecting && (replica.mayServe || replica.state === "unauthorized"));
    const accepting = others.map(async (replica) => {
      if (await this.of(replica).accepts(identity)) return replica.name;
      throw new Error("it rejects the credentials too");
    });
    // A replica that cannot be asked is no witness, and its own probes say why.
    return Promise.race([Promise.any(accepting), sleep(this.clock, SECOND_OPINION_MS)]).then(
      (name) => name ?? undefined,
      () => undefined,
    );
  }
}
