// The things that go wrong with one control-plane node.
import type { Apiserver } from "./apiserver.js";
import type { Cluster } from "./cluster.js";
import { ETCD_CLIENT_PORT } from "./etcd.js";

/** Each of these cuts every client of the replica off. */
export const FAULTS = ["crash", "stop", "unplug", "freeze", "etcd partition"] as const;

export type Fault =
  | (typeof FAULTS)[number]
  | "untrusted certificate"
  | "wrong client CA"
  | "another cluster"
  | "shutdown"
  | "server errors"
  | "large packets lost";

const SMALL_MTU = 1400;

/** Causes the fault, and resolves to its repair. It never moves etcd's leader, so the caller chooses whether there is an election. */
export async function causeFault(cluster: Cluster, replica: Apiserver, fault: Fault): Promise<() => unknown> {
  const { network, pki } = cluster;
  const { host, process, etcd, options } = replica;
  switch (fault) {
    case "crash":
    case "stop":
      process.signal(fault === "crash" ? "SIGKILL" : "SIGTERM");
      return () => replica.restart();
    case "shutdown":
      if (!etcd) throw new Error(`${replica.name} has no etcd member to shut down`);
      process.signal("SIGTERM");
      etcd.process.signal("SIGTERM");
      return async () => {
        await Promise.all([process.stop(), etcd.process.stop()]);
        etcd.start();
        await replica.start();
      };
    case "unplug":
      await network.unplug(host);
      return () => network.plug(host);
    case "freeze":
      await process.freeze();
      return () => process.signal("SIGCONT");
    case "etcd partition":
      await host.nft(
        `table inet etcd_partition { chain out { type filter hook output priority 0; tcp dport ${ETCD_CLIENT_PORT} drop; }; }`,
      );
      return () => host.nft("delete table inet etcd_partition");
    case "large packets lost":
      return network.loseLargePackets(host, 6443, SMALL_MTU);
    case "server errors": {
      if (!options.auditsStrictly)
        throw new Error(`${replica.name} must be started with auditsStrictly for this fault`);
      // To the apiserver, a limit on the size of its files is a full disk.
      const limitFiles = (bytes: string): Promise<string> =>
        network.hub.run(["prlimit", `--pid=${process.pid}`, `--fsize=${bytes}:`]);
      await limitFiles("1");
      return () => limitFiles("unlimited");
    }
    case "untrusted certificate":
      await replica.serveCertificate({ issuer: await cluster.unrelatedPki() });
      return () => replica.serveCertificate();
    case "wrong client CA":
      await replica.trustClientsOf((await cluster.unrelatedPki()).ca);
      return () => replica.trustClientsOf(pki.ca);
    case "another cluster":
      // It stops as an operator's replica does, and so withdraws its address from the endpoints.
      await cluster.withdraw(replica);
      await replica.start({ ...options, flags: [...(options.flags ?? []), "--etcd-prefix=/another"] });
      return () => replica.restart(options);
  }
}
