import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { LabBalancer } from "../lab/nodes/kubemoor.js";
import { Network } from "../lab/network/network.js";
import { startPeer } from "../lab/peers/load-balancers.js";
import { KUBEMOOR, TUNED } from "./contenders.js";
import { median, progress, type Report, spread } from "./report.js";
import { download, startWebServer, wrk } from "./web-load.js";

const SERVICE_IP = "10.96.0.1";
const RUNS = 7;
const RUN_SECONDS = 2;
const CHURNED_CONNECTIONS = 100_000;
/** The heap reaches its working size within this many connections, and only later growth is a leak. */
const WARM_UP_CONNECTIONS = 20_000;
/** Less growth over 100,000 connections is under 50 bytes each, which is the noise of garbage collection. */
const FLAT_MB = 5;

export async function throughput(report: Report): Promise<void> {
  const network = await Network.create();
  const [node, backend] = [await network.addHost("node", 21), await network.addHost("backend", 11)];
  // Churn would otherwise run out of ports in TIME_WAIT.
  await node.sysctl("net/ipv4/tcp_tw_reuse", "1");
  const web = await startWebServer(backend, network.dir);
  const server = `${backend.ipv4}:6443`;
  const writeFile = (name: string, content: string): string => {
    writeFileSync(join(network.dir, name), content);
    return join(network.dir, name);
  };
  const ours = await LabBalancer.start(node, ["--server", server, "--service-ip", SERVICE_IP]);
  const haproxy = await startPeer(TUNED, node, { servers: [server], unchecked: true, writeFile });
  const nginx = await startPeer("nginx", node, { servers: [server], writeFile });
  const paths = Object.entries({
    [KUBEMOOR]: ours.address,
    HAProxy: haproxy.address,
    nginx: nginx.address,
    "kubemoor, ClusterIP": `${SERVICE_IP}:443`,
    "no proxy": server,
  });
  const results = paths.map(([name, address]) => ({
    name,
    address,
    megabytes: [] as number[],
    requests: [] as number[],
  }));

  for (const { address } of results) await wrk(node, `http://${address}/small`, 32, RUN_SECONDS);
  for (let run = 1; run <= RUNS; run++) {
    progress(`throughput, run ${run} of ${RUNS}`);
    for (const { address, megabytes, requests } of results) {
      megabytes.push((await download(node, address, 4, RUN_SECONDS)) / 1e6);
      requests.push((await wrk(node, `http://${address}/small`, 32, RUN_SECONDS)).requestsPerSecond);
    }
  }
  const rows = results.map(({ name, megabytes, requests }) => [name, spread(megabytes, 0), spread(requests, 0)]);
  report.table("Throughput", [["", "MB A SECOND", "SMALL REQUESTS A SECOND"], ...rows]);
  const ratio = (name: string, of: "megabytes" | "requests"): number => {
    const typical = (whose: string): number => median(results.find((result) => result.name === whose)?.[of] ?? []);
    return typical(name) / typical("HAProxy");
  };
  report.atLeast(
    "Bytes a second through the ClusterIP: ratio to HAProxy",
    ratio("kubemoor, ClusterIP", "megabytes"),
    1.5,
  );
  report.atLeast("Bytes a second: ratio to HAProxy", ratio(KUBEMOOR, "megabytes"), 0.9);
  report.atLeast("Small requests a second: ratio to HAProxy", ratio(KUBEMOOR, "requests"), 1);

  progress(`${CHURNED_CONNECTIONS} connections`);
  /** Returns the median of the resident memory as the connections came and went. */
  const churn = async (count: number): Promise<number> => {
    const samples = [];
    for (let made = 0; made < count; samples.push(ours.process.memoryMb())) {
      made += (await wrk(node, `http://${ours.address}/small`, 32, 1, "-H", "Connection: close")).requests;
    }
    return median(samples);
  };
  await churn(WARM_UP_CONNECTIONS);
  const before = await churn(WARM_UP_CONNECTIONS);
  await churn(CHURNED_CONNECTIONS);
  const after = await churn(WARM_UP_CONNECTIONS);
  const peak = ours.process.memoryMb("VmHWM");
  report.table("Resident MB under load", [
    ["", "PEAK", `BEFORE ${CHURNED_CONNECTIONS} CONNECTIONS`, "AFTER"],
    [KUBEMOOR, peak.toFixed(0), before.toFixed(0), after.toFixed(0)],
    ["HAProxy", haproxy.process.memoryMb("VmHWM").toFixed(0), "-", "-"],
  ]);
  report.atMost("Under load: peak resident MB", peak, 128);
  report.atMost(`Growth over ${CHURNED_CONNECTIONS} connections, MB`, after - before, FLAT_MB);

  await Promise.all([web, nginx.process].map((each) => each.stop("SIGTERM")));
  await network.close();
}
