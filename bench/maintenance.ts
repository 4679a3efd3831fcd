// Upgrades and reboots kubeadm's default cluster under client-go: first behind the tuned HAProxy, and then adopted.
import { adoptWhole, CONTROL_PLANE, holderIn, startDefaultCluster, WORKER } from "../lab/kubeadm/adopted.js";
import type { KubeadmCluster } from "../lab/kubeadm/cluster.js";
import { VERSIONS } from "../lab/kubeadm/node-files.js";
import type { SystemdNode } from "../lab/kubeadm/systemd-node.js";
import { type Place, PLACES, Writers, WRITERS_IN_A_PLACE } from "../lab/kubeadm/writers.js";
import type { Experience } from "../lab/peers/go-client-events.js";
import { sleep, waitFor } from "../lab/wait.js";
import { progress, type Report, spread } from "./report.js";

/** A round takes ten minutes. The targets need three, and one shows what the peer loses. */
const ROUNDS = { ours: 3, peer: 1 };
/** kubeadm's manual has the apiserver stopped this long before an upgrade, so that its requests can finish. */
const MANUAL_PAUSE_MS = 20_000;
const BACK_TIMEOUT_MS = 300_000;

interface Contender {
  readonly name: string;
  /** Each resolves to the time that it has added to the command, or to the shutdown. */
  upgrade(node: SystemdNode, command: string): Promise<number>;
  reboot(node: SystemdNode, other: SystemdNode): Promise<number>;
}

interface Round {
  readonly felt: Record<Place, Experience>;
  readonly addedMs: readonly number[];
  readonly movesOfAddress: number;
}

const untilBack = (node: SystemdNode): Promise<unknown> =>
  waitFor(
    `${node.name} to serve`,
    () => node.run(`kubectl --server=https://${node.host.ipv4}:6443 get --raw /readyz`),
    BACK_TIMEOUT_MS,
  );

const HAPROXY: Contender = {
  name: "HAProxy, tuned",
  async upgrade(node, command) {
    await node.run("pkill -TERM -x kube-apiserver");
    await sleep(MANUAL_PAUSE_MS);
    await node.run(command);
    return MANUAL_PAUSE_MS;
  },
  async reboot(node) {
    const shutdownMs = await node.reboot();
    await untilBack(node);
    return shutdownMs;
  },
};

const KUBEMOOR: Contender = {
  name: "kubemoor",
  async upgrade(node, command) {
    const startedAt = performance.now();
    await node.run(`kubemoor maintain -- sh -ec 'date +%s%3N > times; ${command}; date +%s%3N >> times'`);
    const [from = NaN, to = NaN] = node.read("/root/times").split("\n").map(Number);
    return performance.now() - startedAt - (to - from);
  },
  async reboot(node, other) {
    const shutdownMs = await node.reboot();
    await other.run(`kubemoor wait replica/${node.name} --timeout 5m`);
    return shutdownMs;
  },
};

export async function maintenance(report: Report, trials: number | undefined): Promise<void> {
  const cluster = await startDefaultCluster();
  const outside = await cluster.network.addHost("outside", 40);
  const rows = [];
  for (const contender of [HAPROXY, KUBEMOOR]) {
    if (contender === KUBEMOOR) await adoptWhole(cluster);
    const rounds = trials ?? (contender === KUBEMOOR ? ROUNDS.ours : ROUNDS.peer);
    const writers = await Writers.start(cluster, cluster.node(WORKER), outside);
    const results = { upgrade: [] as Round[], reboot: [] as Round[] };
    for (let round = 1; round <= rounds; round++)
      for (const event of ["upgrade", "reboot"] as const) {
        const result = await runRound(cluster, writers, contender, event);
        results[event].push(result);
        progress(`${contender.name}, ${event} ${round} of ${rounds}: ${describe(result)}`);
      }
    await writers.stop();
    for (const [event, all] of Object.entries(results)) {
      rows.push([
        `${event}, ${contender.name}`,
        String(rounds),
        ...PLACES.map((place) => renderPlace(all, place)),
        spread(addedSeconds(all), 0),
      ]);
      if (contender === KUBEMOOR) judge(report, event, all);
    }
  }
  const heading = ["", "ROUNDS", "WORKER", "POD", "OUTSIDE", "SECONDS ADDED, OR OF SHUTDOWN"];
  report.table("Failed requests in all rounds of three nodes, and the longest gap in seconds", [heading, ...rows]);
  await cluster.close();
}

async function runRound(
  cluster: KubeadmCluster,
  writers: Writers,
  contender: Contender,
  event: "upgrade" | "reboot",
): Promise<Round> {
  const nodes = CONTROL_PLANE.map((name) => cluster.node(name));
  // kubeadm goes either way between two patch releases, with the same steps.
  const isUpgraded = cluster.control.read("/etc/kubernetes/manifests/kube-apiserver.yaml").includes(VERSIONS.upgraded);
  const apply = `kubeadm upgrade apply ${isUpgraded ? VERSIONS.first : VERSIONS.upgraded} --yes`;
  const addedMs = [];
  let movesOfAddress = 0;
  await writers.report();
  for (const node of nodes) {
    if (event === "upgrade") {
      addedMs.push(await contender.upgrade(node, node === cluster.control ? apply : "kubeadm upgrade node"));
      await node.run("systemctl restart kubelet");
    } else {
      if (node === (await holderIn(cluster))) movesOfAddress++;
      addedMs.push(await contender.reboot(node, nodes.find((other) => other !== node) ?? node));
    }
  }
  return { felt: await writers.report(), addedMs, movesOfAddress };
}

const failuresOf = ({ failedWrites, failedReads }: Experience): string[] => [...failedWrites, ...failedReads];
const gapOf = ({ writeGapMs, readGapMs }: Experience): number => Math.max(writeGapMs, readGapMs) / 1000;
const addedSeconds = (all: readonly Round[]): number[] => all.flatMap(({ addedMs }) => addedMs.map((ms) => ms / 1000));

function describe(round: Round): string {
  const errors = new Set(PLACES.flatMap((place) => failuresOf(round.felt[place]).map((error) => error.slice(-60))));
  return [PLACES.map((place) => `${place} ${renderPlace([round], place)}`).join("; "), ...[...errors].slice(0, 3)].join(
    "\n    ",
  );
}

function renderPlace(all: readonly Round[], place: Place): string {
  const felt = all.map((round) => round.felt[place]);
  return `${felt.flatMap(failuresOf).length} failed, ${Math.max(...felt.map(gapOf)).toFixed(1)}`;
}

function judge(report: Report, event: string, all: readonly Round[]): void {
  const moves = all.reduce((sum, { movesOfAddress }) => sum + movesOfAddress, 0);
  for (const place of PLACES) {
    const allowed = place === "outside" ? moves * WRITERS_IN_A_PLACE : 0;
    report.atMost(
      `Every ${event}, ${place}: failed requests`,
      all.flatMap(({ felt }) => failuresOf(felt[place])).length,
      allowed,
    );
  }
  const gaps = all.flatMap(({ felt }) => Object.values(felt).map(gapOf));
  report.atMost(`Every ${event}: longest gap in seconds`, Math.max(...gaps), 1.5);
  report.atMost(`Every ${event}: worst seconds a node`, Math.max(...addedSeconds(all)), event === "upgrade" ? 45 : 30);
}
