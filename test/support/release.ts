// Helpers for the tests of the files that `npm run release` has built.
import { copyFileSync } from "node:fs";
import { basename, resolve } from "node:path";
import { expect } from "vitest";
import type { KubeadmCluster } from "../../lab/kubeadm/cluster.js";
import type { SystemdNode } from "../../lab/kubeadm/systemd-node.js";
import { VERSION } from "../../src/base/version.js";

export const artifact = (name: string) => resolve("artifacts", name);
export const DEB = artifact(`kubemoor_${VERSION}_amd64.deb`);
export const RPM = artifact(`kubemoor-${VERSION}-1.x86_64.rpm`);

/** Puts files in root's home on those nodes. */
export async function deliver(cluster: KubeadmCluster, nodes: Iterable<SystemdNode>, ...paths: string[]) {
  const shared = paths.map((path) => {
    const copy = cluster.writeFile(basename(path), "");
    copyFileSync(path, copy);
    return copy;
  });
  for (const node of nodes) await node.run(`ln -sf ${shared.join(" ")} .`);
}

/** Runs commands of the manual. SHOW_OUTPUT prints what they say, to be pasted there. */
export async function runAll(node: SystemdNode, commands: string[]) {
  let printed = "";
  for (const command of commands) printed += await node.run(command);
  if (process.env.SHOW_OUTPUT) console.log(`${node.name}$ ${commands.join("; ")}\n${printed}`);
  return printed;
}

export const failure = (text: string) => ({
  code: expect.toSatisfy((code) => code > 0),
  text: expect.stringContaining(text),
});
