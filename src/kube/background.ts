import { ReplicaChannels } from "../apiservers/channels.js";
import type { ApiserverPool } from "../apiservers/pool.js";
import { type Cancel, systemClock } from "../base/time/clock.js";
import { BackgroundClient } from "../failover/background-client.js";
import type { Identity } from "../kubeconfig/credentials.js";

/** Gives a pool a client for calls that nobody waits for. Use it only while the pool has an identity. */
export function openBackgroundClient(pool: ApiserverPool): { client: BackgroundClient; close: Cancel } {
  // An idle watch must not keep a program alive, and must not take a connection that a probe needs.
  const streams = new ReplicaChannels(pool, { maxIdleConnections: 1, isBackground: true });
  const client = new BackgroundClient({
    picker: pool.picker,
    // The background client uses the identity that the probes have, since reading the credentials may ask a person to log in.
    credentials: { current: async () => pool.identity as Identity, rejected: () => {} },
    transport: {
      // The probes' own connections are warm, so a rare request that uses them costs no TLS handshake.
      channelFor: (replica, kind) =>
        kind === "stream" ? streams.channelFor(replica) : pool.probers.of(replica).channel,
    },
    clock: systemClock,
    random: Math.random,
    onCall: () => pool.probers.requests++,
  });
  return {
    client,
    close() {
      client.close();
      streams.close();
    },
  };
}
