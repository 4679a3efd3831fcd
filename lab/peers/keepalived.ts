// Runs Debian's keepalived on a lab host.
import { chmodSync } from "node:fs";
import type { Cluster } from "../cluster/cluster.js";
import type { Host } from "../network/host.js";
import type { LabProcess } from "../process.js";

/** SIGKILL would orphan its VRRP process and leave the address behind, so stop it with SIGTERM. */
export function startKeepalived(cluster: Cluster, host: Host, config: string): LabProcess {
  const path = cluster.writeFile("keepalived.conf", config);
  chmodSync(path, 0o644);
  const pidFiles = [`--pid=${path}.pid`, `--vrrp_pid=${path}.vrrp.pid`];
  return host.spawn(
    ["keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp", `--use-file=${path}`, ...pidFiles],
    { env: { TMPDIR: cluster.network.dir } },
  );
}

export async function holds(host: Host, ip: string): Promise<boolean> {
  return (await host.run(["ip", "-brief", "address", "show", "to", ip])) !== "";
}
