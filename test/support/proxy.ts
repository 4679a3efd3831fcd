import { randomUUID } from "node:crypto";
import { beforeAll, expect, onTestFinished } from "vitest";
import type { Agent, Target } from "../../lab/network/agent.js";
import type { ClusterOptions } from "../../lab/cluster/cluster.js";
import { proxyKubeconfig } from "../../lab/peers/kube-proxy.js";
import { LabProxy, siteFlags } from "../../lab/nodes/proxy.js";
import { createSiteNode, LabService, remote, type ServiceOptions } from "../../lab/cluster/services.js";
import { AT, Site } from "../../lab/nodes/site.js";
import type { Cluster as Api } from "../../src/client/index.js";
import { EVENTUALLY, useCluster } from "./lab.js";

export const NODE_LABELS = { "kubernetes.io/hostname": "node", "topology.kubernetes.io/zone": "a" };
/** The IPv4 addresses of the first three backends on the other node. */
export const [R0, R1, R2] = [AT.remote(0)[4], AT.remote(1)[4], AT.remote(2)[4]];

/** Returns port 80 of a Service's IPv4 ClusterIP. */
export function at(service: LabService, more: Partial<Target> = {}): Target {
  return { host: service.clusterIp(), port: 80, ...more };
}

/** Starts a dual-stack cluster with a Node, and twin sites that can each play that Node. */
export function useSites(options?: ClusterOptions) {
  const base = useCluster({ replicas: 1, dualStack: true, ...options });
  const lab = Object.assign(base, {
    api: undefined as unknown as Api,
    site: undefined as unknown as Site,
    twin: undefined as unknown as Site,
    kubeconfig: "",
    flags: [] as string[],

    /** The proxy ends with the test, and the node's rules and conntrack entries are flushed then. */
    spawnProxy(flags: string[] = [], site = lab.site, env?: Record<string, string>) {
      const isOverridden = (flag: string) => flags.some((other) => other.split("=")[0] === flag.split("=")[0]);
      const proxy = new LabProxy(site, [...lab.flags.filter((flag) => !isOverridden(flag)), ...flags], { env });
      onTestFinished(async () => {
        await proxy.process.stop();
        await site.node.nft("flush ruleset");
        await site.node.run(["conntrack", "-F"]);
      });
      return proxy;
    },
    proxy: (flags: string[] = [], site = lab.site) => lab.spawnProxy(flags, site).synced(),

    async service(name: string, options?: ServiceOptions) {
      const service = await LabService.apply(lab.api, name, options);
      onTestFinished(() => service.delete());
      return service;
    },

    /** Writes an object that no proxy watches, and resolves to etcd's revision. */
    async bumpRevision() {
      const change = { metadata: { labels: { changed: randomUUID() } } };
      const { metadata } = await lab.api.patch<{ metadata: { resourceVersion: string } }>(
        "/api/v1/namespaces/default",
        change,
      );
      return Number(metadata.resourceVersion);
    },

    /** Resolves once the proxy on `site` has written every change made so far. */
    async caughtUp() {
      const marker = await LabService.apply(lab.api, "marker", { endpoints: [remote(7)] });
      await reaches(lab.site.from.pod, at(marker, { silenceMs: 100 }), [AT.remote(7)[4]], 1);
      await marker.delete();
      // Each IP family's UDP frontends leave the kernel in a sync of their own.
      for (const ip of marker.spec.clusterIPs)
        await expect.poll(async () => String(await tablesOf(lab.site)), EVENTUALLY).not.toContain(`${ip} `);
    },
  });
  beforeAll(async () => {
    const { cluster } = lab;
    lab.api = await cluster.connect();
    [lab.site, lab.twin, lab.kubeconfig] = await Promise.all([
      Site.create(cluster.network, 101),
      Site.create(cluster.network, 102),
      proxyKubeconfig(cluster, cluster.replicas[0]!.address),
      createSiteNode(lab.api, NODE_LABELS),
    ]);
    lab.flags = siteFlags(lab.kubeconfig);
  });
  return lab;
}

/** Waits until new connections reach exactly these backends, or meet "reject" or "drop". */
export function reaches(agent: Agent, target: Target, expected: string[], tries?: number) {
  return expect.poll(() => agent.reach(target, tries), EVENTUALLY).toEqual(expected.toSorted());
}

/** Returns the proxy's tables in a form that does not depend on insertion order. */
export async function tablesOf(site: Site) {
  const listings = await Promise.all(
    ["ip", "ip6"].map((family) => site.node.run(["nft", "--stateless", "list", "table", family, "kubemoor_proxy"])),
  );
  const sorted = (_: string, elements: string) =>
    `elements ${elements
      .trim()
      .split(/\s*,\s*/)
      .sort()
      .join("\n")}`;
  return listings.map((listing) =>
    Array.from(listing.matchAll(/^\t\w+ .*?^\t\}/gms), ([block]) =>
      block.replace(/elements = \{([^}]*)\}/, sorted),
    ).sort(),
  );
}
