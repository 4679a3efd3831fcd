import { HEALTH_STATES } from "../apiservers/picker/order.js";
import type { ApiserverPool } from "../apiservers/pool.js";
import { SECOND } from "../base/time/clock.js";
import { MetricsRegistry, one, type Sample } from "../daemon/metrics.js";
import type { Problems } from "../daemon/problems.js";
import type { ClusterIp } from "./cluster-ip/cluster-ip.js";
import type { Relay } from "./relay/relay.js";

export interface BalancerCounters {
  resets: number;
  connectionsReset: number;
  connectionsMoved: number;
}

/** Every value is read when scraped, so the data path keeps plain counts and a forgotten replica leaves no series. */
export class BalancerMetrics extends MetricsRegistry {
  constructor(
    pool: ApiserverPool,
    relays: { readonly listener: Relay; readonly virtualAddress: Relay | undefined },
    counters: BalancerCounters,
    clusterIp: ClusterIp | undefined,
    problems: Problems,
  ) {
    super(problems);
    const { picker } = pool;
    const perReplica = (value: (replica: (typeof picker.order)[number]) => number) => (): Sample[] =>
      picker.order.map((replica) => [{ address: replica.address }, value(replica)]);
    // The listener's series lack the label, so that a query for one node's limit needs none.
    const perRelay = (samples: (relay: Relay) => Sample[]) => (): Sample[] => [
      ...samples(relays.listener),
      ...(relays.virtualAddress ? samples(relays.virtualAddress) : []).map(([labels, value]): Sample => [
        { ...labels, via: "virtual-address" },
        value,
      ]),
    ];

    this.gauge(
      "kubemoor_ready",
      "1 while some replica is healthy.",
      [],
      one(() => Number(pool.isServing)),
    );
    this.gauge("kubemoor_replica_info", "Always 1.", ["address", "name"], () =>
      picker.order.map(({ address, name }) => [{ address, name }, 1]),
    );
    this.gauge("kubemoor_replica_state", "1 for the state that a replica is in.", ["address", "state"], () =>
      picker.order.flatMap(({ address, state }) =>
        HEALTH_STATES.map((each): Sample => [{ address, state: each }, Number(each === state)]),
      ),
    );
    this.gauge(
      "kubemoor_replica_in_use",
      "1 for the replica that new connections go to.",
      ["address"],
      perReplica((replica) => Number(replica === picker.order[0])),
    );
    this.gauge(
      "kubemoor_replica_latency_seconds",
      "Smoothed time of a probe.",
      ["address"],
      perReplica(({ health }) => (health.latency?.smoothedMs ?? NaN) / SECOND),
    );
    this.gauge(
      "kubemoor_replica_certificate_expiry_timestamp_seconds",
      "When the certificate that a replica last showed expires.",
      ["address"],
      () =>
        picker.order.flatMap((replica): Sample[] => {
          const certificate = pool.certificates.certificateOf(replica);
          return certificate ? [[{ address: replica.address }, certificate.expiresAt / SECOND]] : [];
        }),
    );
    this.gauge(
      "kubemoor_replica_connections",
      "Connections open to a replica.",
      ["address", "via"],
      perRelay((relay) => perReplica((replica) => relay.connectionsTo(replica).length)()),
    );
    this.counter(
      "kubemoor_probe_requests_total",
      "Requests made to check and discover replicas.",
      [],
      one(() => pool.probers.requests),
    );
    this.counter(
      "kubemoor_cuts_total",
      "Times that a replica was ejected.",
      [],
      one(() => counters.resets),
    );

    this.gauge(
      "kubemoor_connections_limit",
      "Connections past which new ones are refused.",
      ["via"],
      perRelay(({ limit }) => [[{}, limit]]),
    );
    this.counter(
      "kubemoor_connections_accepted_total",
      "Connections taken in.",
      ["via"],
      perRelay(({ accepted }) => [[{}, accepted]]),
    );
    this.counter(
      "kubemoor_connections_refused_total",
      "Connections that reached no replica.",
      ["reason", "via"],
      perRelay(({ refused }) => Object.entries(refused).map(([reason, count]) => [{ reason }, count])),
    );
    this.counter(
      "kubemoor_connections_timed_out_total",
      "Connections ended because their server side was gone.",
      ["via"],
      perRelay(({ timedOut }) => [[{}, timedOut]]),
    );
    this.counter(
      "kubemoor_connections_cut_total",
      "Connections ended because their replica failed.",
      [],
      one(() => counters.connectionsReset),
    );
    this.counter(
      "kubemoor_connections_moved_total",
      "Connections closed to even out the load.",
      [],
      one(() => counters.connectionsMoved),
    );
    this.counter(
      "kubemoor_relayed_bytes_total",
      "Bytes passed on.",
      ["to", "via"],
      perRelay(({ bytes }) => [
        [{ to: "replicas" }, bytes.toReplicas],
        [{ to: "clients" }, bytes.toClients],
      ]),
    );

    if (clusterIp) {
      this.gauge(
        "kubemoor_service_ip_active",
        "1 while the ClusterIP's rule is in place.",
        [],
        one(() => Number(clusterIp.status.state === "active")),
      );
      this.counter(
        "kubemoor_service_ip_connections_cut_total",
        "Connections through the ClusterIP that an ejection ended.",
        [],
        one(() => clusterIp.connectionsReset),
      );
    }
  }
}
