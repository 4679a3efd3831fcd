// Helpers for the tests under real systemd and kubeadm.
import { expect } from "vitest";
import { parse } from "yaml";
import type { Disruption } from "../../lab/kubeadm/observer.js";
import type { SystemdNode } from "../../lab/kubeadm/systemd-node.js";

export const canBootNodes = Boolean(process.env.NODE_ROOT);
export const SLOWLY = { timeout: 120_000, interval: 1000 };
export const LISTENER_URL = "https://127.0.0.1:7445";
/** A read takes at most 5 s and a second's pause. So this allows for one failed read, such as one that a restart cuts, on two busy cores. */
const ONE_FAILED_READ_S = 10;

export function expectUndisturbed({ notReady, failedConnections, nodeGap, podGap, writeGap }: Disruption) {
  expect({ notReady, failedConnections }).toEqual({ notReady: [], failedConnections: {} });
  expect(Math.max(nodeGap, podGap, writeGap)).toBeLessThanOrEqual(ONE_FAILED_READ_S);
}

export const clusterIn = (node: SystemdNode, path = "/etc/kubernetes/kubelet.conf") =>
  parse(node.read(path)).clusters[0].cluster;

/** Gives the rows of `kubemoor check` that are not ok, but for the offer of the controller, which is optional. */
export async function findings(node: SystemdNode, flags = "") {
  const { checks } = JSON.parse(await node.run(`kubemoor check -o json ${flags} || true`));
  return Object.fromEntries(
    (checks as Record<string, string>[])
      .filter(({ state, detail }) => state !== "ok" && !detail!.startsWith("no kubemoor controller is seen"))
      .map(({ id, state, detail }) => [id, `${state}: ${detail}`]),
  );
}

/** Lists the units, processes, files, rules and kubeconfig fields that kubemoor has on the node. */
export function tracesOn(node: SystemdNode) {
  return node.run(`set +e
    systemctl list-units --all --plain --no-legend 'kubemoor*'
    pgrep -a -x kubemoor
    find /etc /var/lib -maxdepth 4 -name '*kubemoor*' ! -name '*.before-kubemoor' ! -path '/var/lib/kubelet/*'
    nft list tables | grep kubemoor
    grep -ls 'kubemoor\\|:7445' /etc/kubernetes/*.conf .kube/config
    true`);
}

/** Kills the command as it begins each action for the first time, and runs it again until it gets to its end. Resolves to the number of kills. */
export async function runWithKills(node: SystemdNode, command: string, exitCode = 0) {
  const begun = new Set<string>();
  for (let kills = 0; ; kills++) {
    const running = node.spawn(`exec ${command}`);
    running.child.stdout.on("data", () => {
      const isNew = (line: string) => !begun.has(line) && begun.add(line);
      if (running.stdout.trimEnd().split("\n").filter(isNew).length > 0) running.signal("SIGKILL");
    });
    const code = await running.exited;
    if (code === null) continue;
    expect(code, running.stderr).toBe(exitCode);
    return kills;
  }
}
