import { readFileSync, writeFileSync } from "node:fs";
import { ClientGo } from "../lab/peers/client-go.js";
import { Cluster } from "../lab/cluster/cluster.js";
import { PEERS } from "../lab/peers/load-balancers.js";
import { countNewConnections } from "../lab/network/syn-counter.js";
import { sleep } from "../lab/wait.js";
import { KUBEMOOR, startBalancer, startPeerFor } from "./contenders.js";
import { progress, type Report } from "./report.js";

/** This covers two rounds of the balancer's slowest probe, and outlasts an apiserver's idle timeout. */
const WINDOW_S = 150;
const FLEET_NODES = 5000;
/** That is 50 a second for each of three replicas, where the tuned HAProxy would cost each 5,000. */
const MAX_FLEET_HANDSHAKES = 150;
const SETTLE_MS = 5000;
const POLICY = "/run/kubemoor-lab/audit-policy.json";
const AUDIT_LOG = "/run/kubemoor-lab/audit.log";

/** Measures what each proxy costs while its one client only watches. The apiservers' audit logs count the requests. */
export async function rest(report: Report): Promise<void> {
  const rules = [{ level: "Metadata", userGroups: ["system:nodes", "system:unauthenticated"] }];
  writeFileSync(
    POLICY,
    JSON.stringify({ apiVersion: "audit.k8s.io/v1", kind: "Policy", omitStages: ["RequestReceived"], rules }),
  );
  writeFileSync(AUDIT_LOG, "");
  const cluster = await Cluster.start({ flags: [`--audit-policy-file=${POLICY}`, `--audit-log-path=${AUDIT_LOG}`] });

  const nodes = [];
  for (const [index, name] of ([KUBEMOOR, ...PEERS] as const).entries()) {
    const host = await cluster.network.addHost(`node-${index}`, 21 + index);
    const proxy = name === KUBEMOOR ? await startBalancer(cluster, host) : await startPeerFor(cluster, host, name);
    await (await ClientGo.start(cluster, host, cluster.kubeconfigThrough(proxy.address))).watch();
    nodes.push({ name, host, process: proxy.process });
  }
  const servingHost = await cluster.network.addHost("cluster-ip", 31);
  const serving = await startBalancer(cluster, servingHost, ["--service-ip", cluster.serviceIp]);
  await sleep(SETTLE_MS);
  progress(`at rest for ${WINDOW_S} s`);
  const counters = await Promise.all(nodes.map(({ host }) => countNewConnections(host)));
  const loggedBefore = readFileSync(AUDIT_LOG).length;
  await sleep(WINDOW_S * 1000);
  const logged = readFileSync(AUDIT_LOG).subarray(loggedBefore).toString().split("\n");

  const rows = [];
  for (const [index, { name, host, process }] of nodes.entries()) {
    const requests = logged.filter((line) => line.includes(`"sourceIPs":["${host.ipv4}"]`)).length / WINDOW_S;
    const handshakes = (await counters[index]?.()) ?? NaN;
    rows.push([name, requests.toFixed(2), String(handshakes), name === "nginx" ? "-" : process.memoryMb().toFixed(0)]);
    if (name === KUBEMOOR) {
      report.atMost("At rest: requests a second", requests, 0.5);
      report.atMost(
        `At rest: TLS handshakes a second, from ${FLEET_NODES} nodes`,
        (FLEET_NODES * handshakes) / WINDOW_S,
        MAX_FLEET_HANDSHAKES,
      );
      report.atMost("At rest: resident MB", process.memoryMb(), 80);
    }
    await process.stop("SIGTERM");
  }
  report.table(`At rest for ${WINDOW_S} s`, [["", "REQUESTS A SECOND", "TLS HANDSHAKES", "RESIDENT MB"], ...rows]);
  report.atMost("At rest: resident MB, with --service-ip", serving.process.memoryMb(), 80);
  await cluster.close();
}
