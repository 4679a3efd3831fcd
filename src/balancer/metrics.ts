import { SECOND } from "../base/clock.js";
import { Meters, one, type Sample } from "../base/metrics.js";
import { STATES } from "../uplink/choice.js";
import type { Uplink } from "../uplink/uplink.js";
import type { Relay } from "./relay.js";
import type { ServiceIp } from "./service-ip.js";

export interface Tallies {
  cuts: number;
  connectionsCut: number;
  connectionsMoved: number;
}

/** Every value is read when scraped, so the data path keeps plain counts and a forgotten replica leaves no series. */
export class Metrics extends Meters {
  constructor(uplink: Uplink, relay: Relay, tallies: Tallies, serviceIp: ServiceIp | undefined) {
    super();
    const { pool } = uplink;
    const perReplica = (value: (replica: (typeof pool.order)[number]) => number) => (): Sample[] =>
      pool.order.map((replica) => [{ address: replica.address }, value(replica)]);

    this.gauge(
      "kubemoor_ready",
      "1 while some replica is healthy.",
      [],
      one(() => Number(uplink.isServing)),
    );
    this.gauge("kubemoor_replica_info", "Always 1.", ["address", "name"], () =>
      pool.order.map(({ address, name }) => [{ address, name }, 1]),
    );
    this.gauge("kubemoor_replica_state", "1 for the state that a replica is in.", ["address", "state"], () =>
      pool.order.flatMap(({ address, state }) =>
        STATES.map((each): Sample => [{ address, state: each }, Number(each === state)]),
      ),
    );
    this.gauge(
      "kubemoor_replica_in_use",
      "1 for the replica that new connections go to.",
      ["address"],
      perReplica((replica) => Number(replica === pool.order[0])),
    );
    this.gauge(
      "kubemoor_replica_latency_seconds",
      "Smoothed time of a probe.",
      ["address"],
      perReplica(({ latencyMs = NaN }) => latencyMs / SECOND),
    );
    this.gauge(
      "kubemoor_replica_connections",
      "Connections open to a replica.",
      ["address"],
      perReplica((replica) => relay.connectionsTo(replica).length),
    );
    this.counter(
      "kubemoor_probe_requests_total",
      "Requests made to check and discover replicas.",
      [],
      one(() => uplink.requests),
    );
    this.counter(
      "kubemoor_cuts_total",
      "Times that a replica was cut.",
      [],
      one(() => tallies.cuts),
    );

    this.gauge(
      "kubemoor_connections_limit",
      "Connections past which new ones are refused.",
      [],
      one(() => relay.limit),
    );
    this.counter(
      "kubemoor_connections_accepted_total",
      "Connections taken in.",
      [],
      one(() => relay.accepted),
    );
    this.counter("kubemoor_connections_refused_total", "Connections that reached no replica.", ["reason"], () =>
      Object.entries(relay.refused).map(([reason, count]) => [{ reason }, count]),
    );
    this.counter(
      "kubemoor_connections_cut_total",
      "Connections ended because their replica failed.",
      [],
      one(() => tallies.connectionsCut),
    );
    this.counter(
      "kubemoor_connections_moved_total",
      "Connections closed to even out the load.",
      [],
      one(() => tallies.connectionsMoved),
    );
    this.counter("kubemoor_relayed_bytes_total", "Bytes passed through the listener.", ["to"], () => [
      [{ to: "replicas" }, relay.bytes.toReplicas],
      [{ to: "clients" }, relay.bytes.toClients],
    ]);

    if (serviceIp) {
      this.gauge(
        "kubemoor_service_ip_active",
        "1 while the ClusterIP's rule is kept.",
        [],
        one(() => Number(serviceIp.status.state === "active")),
      );
      this.counter(
        "kubemoor_service_ip_connections_cut_total",
        "Connections through the ClusterIP that a cut ended.",
        [],
        one(() => serviceIp.connectionsCut),
      );
    }
  }
}
