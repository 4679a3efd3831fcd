import type { Host } from "./host.js";

/** Counts the connections that a host opens to apiservers from now on, each of which costs a TLS handshake. */
export async function countNewConnections(host: Host): Promise<() => Promise<number>> {
  await host.nft(`table inet syns; delete table inet syns; table inet syns {
    counter opened {}
    chain out { type filter hook output priority 0; tcp dport 6443 tcp flags syn / syn,ack counter name opened; }
  }`);
  return async () =>
    Number(/packets (\d+)/.exec(await host.run(["nft", "list", "counter", "inet", "syns", "opened"]))?.[1]);
}
