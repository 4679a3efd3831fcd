import type { ProxyStatus } from "../../src/proxy/status.js";
import { HARMLESS_FLAGS } from "../peers/kube-proxy.js";
import { type DaemonSpawnOptions, KUBEMOOR } from "./kubemoor.js";
import type { LabProcess } from "../process.js";
import { NODE_NAME, POD_SUBNETS, type Site } from "./site.js";

/** Returns the flags that both kube-proxy and kubemoor get on a site. */
export function siteFlags(kubeconfig: string): string[] {
  return [`--kubeconfig=${kubeconfig}`, `--hostname-override=${NODE_NAME}`, `--cluster-cidr=${POD_SUBNETS}`];
}

/** A `kubemoor proxy` process on a site's node. */
export class LabProxy {
  readonly process: LabProcess;

  constructor(
    readonly site: Site,
    flags: readonly string[],
    { executable = KUBEMOOR, ...options }: DaemonSpawnOptions = {},
  ) {
    this.process = site.node.spawn([...executable, "proxy", ...HARMLESS_FLAGS, ...flags], options);
  }

  async status(): Promise<ProxyStatus> {
    return JSON.parse((await this.site.from.node.get("http://127.0.0.1:7448/status")).body);
  }

  until(what: string, holds: (status: ProxyStatus) => unknown, timeoutMs?: number): Promise<ProxyStatus> {
    const attempt = (): Promise<ProxyStatus | undefined> => this.status().then((now) => (holds(now) ? now : undefined));
    return this.process.until(what, attempt, timeoutMs);
  }

  async synced(): Promise<this> {
    await this.until("the first sync", ({ synced }) => synced);
    return this;
  }

  async metrics(): Promise<string> {
    return (await this.site.from.node.get("http://127.0.0.1:10249/metrics")).body;
  }
}
