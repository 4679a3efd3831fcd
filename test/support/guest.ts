import { afterAll, beforeAll, expect, onTestFailed, onTestFinished, beforeEach } from "vitest";
import { createSiteNode, LabService, type ServiceOptions } from "../../lab/cluster/services.js";
import { Guest } from "../../lab/kernels/guest.js";
import type { Kernel } from "../../lab/kernels/kernel.js";
import type { Agent, Target } from "../../lab/network/agent.js";
import { LabProxy, siteFlags } from "../../lab/nodes/proxy.js";
import { Site, SITE_LINKS } from "../../lab/nodes/site.js";
import { proxyKubeconfig } from "../../lab/peers/kube-proxy.js";
import type { Cluster as Api } from "../../src/client/index.js";
import { useCluster } from "./lab.js";
import { NODE_LABELS } from "./proxy.js";

/** A program in a guest takes about twenty times as long, and more on a shared core. Nothing there is timed. */
export const EMULATED = { timeout: 90_000, interval: 250 };
/** A packet that must arrive gets this long, since the guest's one CPU may be starting a program. */
export const ARRIVAL_MS = 15_000;
/** This covers a boot, and the start of the site's programs in the guest. */
const SETUP_TIMEOUT_MS = 400_000;
const START_TIMEOUT_MS = 200_000;
const GUEST_NUMBER = 101;

export type GuestLab = ReturnType<typeof useGuest>;

/** Starts a dual-stack cluster, and a site whose node boots `kernel` and runs one proxy for the enclosing suite. */
export function useGuest(kernel: Kernel) {
  const lab = Object.assign(useCluster({ replicas: 1, dualStack: true }), {
    kernel,
    api: undefined as unknown as Api,
    guest: undefined as unknown as Guest,
    site: undefined as unknown as Site,
    proxy: undefined as unknown as LabProxy,
    kubeconfig: "",
    flags: [] as string[],

    async startProxy() {
      lab.proxy = new LabProxy(lab.site, lab.flags);
      // Asking for its status would take the guest's one CPU away from it.
      const { process } = lab.proxy;
      await process.until("the first sync", () => /synced \d+ Service/.test(process.stderr), START_TIMEOUT_MS);
    },

    async service(name: string, options?: ServiceOptions) {
      const service = await LabService.apply(lab.api, name, options);
      onTestFinished(() => service.delete());
      return service;
    },
  });
  beforeAll(async () => {
    const { cluster } = lab;
    lab.api = await cluster.connect();
    await createSiteNode(lab.api, NODE_LABELS);
    lab.kubeconfig = await proxyKubeconfig(cluster, cluster.replicas[0]!.address);
    lab.flags = siteFlags(lab.kubeconfig);
    const guest = (lab.guest = await Guest.boot(cluster.network, kernel, GUEST_NUMBER, SITE_LINKS));
    lab.site = await Site.around(cluster.network, GUEST_NUMBER, guest.host, (link, peer) => guest.connect(link, peer));
    await lab.startProxy();
  }, SETUP_TIMEOUT_MS);
  beforeEach(() =>
    onTestFailed(() =>
      console.error(`The proxy's log:\n${lab.proxy.process.stderr}\nThe console:\n${lab.guest.console}`),
    ),
  );
  afterAll(() => lab.guest?.destroy());
  return lab;
}

/** Waits until new connections reach exactly these backends, or meet "reject" or "drop". */
export function reaches(agent: Agent, target: Target, expected: string[], tries?: number) {
  return expect.poll(() => agent.reach(target, tries), EMULATED).toEqual(expected.toSorted());
}

/** Waits until new connections reach only `backend`, which sees them come from `source`. */
export function arrives(agent: Agent, target: Target, backend: string, source: string) {
  const name = backend.includes(":") ? `[${backend}]` : backend;
  return expect.poll(() => agent.probe(target, 5), EMULATED).toEqual([`${name}:8080 from ${source}`]);
}
