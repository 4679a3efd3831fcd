import { DEAD_SERVER } from "../scenario/daemons.js";
import { PROXY, type Scenario } from "../scenario/scenario.js";

/** Each row runs in order. Rows do not depend on each other. */
type Calls = readonly (readonly string[])[];

const WRONG_CALLS: Calls = [
  ["", "no-such-command", "--no-such-flag"],
  ["balancer --max-connections many", "balancer --config missing.yaml"],
  ["proxy --masquerade-bit 32", "controller --lease-duration soon"],
  ["check --output xml", "status no-such-daemon", "explain"],
  ["node-ip --family ipv5", "node-ip --explain --publish"],
  ["replicas --ignore no-such-topic", "wait", "wait pod/web"],
  ["drain", "undrain", "kubeconfig", "kubeconfig missing.conf"],
  ["manifests no-such-part", "manifests proxy", "cleanup no-such-owner"],
];

const WITH_DAEMONS: Calls = [
  [
    "--version",
    "--help",
    "help status",
    "balancer --print-config",
    "proxy --print-config",
    "controller --print-config",
  ],
  // The running balancer holds the port.
  ["balancer --listen 127.0.0.1:7445 --state-dir second-state", `${PROXY} --init-only`],
  ["status", "status balancer", "status proxy --output yaml"],
  ["check --kubernetes-dir empty", "check --kubernetes-dir ."],
  ["explain web", "explain 10.96.0.20:80", "explain no-such-service"],
  ["node-ip", "node-ip --subnet 192.0.2.0/24"],
  ["replicas", `replicas --server 10.77.0.11,${DEAD_SERVER}`],
  ["wait crd/controlplanes.kubemoor.io storage-versions", "wait crd/missing.example.com --timeout 1ms"],
  ["drain cp-2", "undrain cp-2", "drain no-such-replica", "undrain no-such-replica"],
  ["kubeconfig admin.conf", "kubeconfig admin.conf --write --listen 127.0.0.1:7444"],
  ["manifests --server 10.0.0.11 --image registry.example.com/kubemoor:1", "manifests balancer-socket"],
  ["cleanup", "cleanup kube-proxy"],
];

const CALLS = {
  "daemons running": WITH_DAEMONS,
  // Once cleanup has removed the rules, the kernel differs from what explain decides.
  "daemons stopped": [["status", "cleanup", "explain web --proxy kubemoor"], ...WRONG_CALLS],
} satisfies Record<string, Calls>;

/** More calls at once would starve the apiservers of a two-core machine. */
const CONCURRENT_ROWS = 2;

export async function observeExitCodes(scenario: Scenario, situation: keyof typeof CALLS): Promise<string[]> {
  const facts: string[] = [];
  const rows = CALLS[situation].values();
  const work = async (): Promise<void> => {
    for (const row of rows) {
      for (const call of row) facts.push(exitFact(situation, call, (await scenario.call(call)).code));
    }
  };
  await Promise.all(Array.from({ length: CONCURRENT_ROWS }, work));
  return facts;
}

export function exitFact(situation: string, call: string, code: number | null): string {
  return `${situation}: ${`kubemoor ${call}`.trim()} exits with ${code}`;
}
