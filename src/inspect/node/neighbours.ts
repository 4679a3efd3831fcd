// Reads what this node's firewall, container runtime and kube-proxy have set up.
import { join } from "node:path";
import { type Reading, readingOf } from "../../api/reading.js";
import { listDnatFlows } from "../../kernel/conntrack.js";
import { type FilterTable, readFilterTables } from "../../kernel/firewall.js";
import { findLeftovers, type Leftover } from "../../proxy/neighbours/kube-proxy-leftovers.js";
import type { Host } from "../host.js";
import { ObservedFiles } from "./files.js";

const RUNTIME_CONFIGS = ["/etc/containerd/config.toml", "/etc/docker/daemon.json", "/etc/containers/registries.conf"];
const REGISTRY_HOSTS = "/etc/containerd/certs.d";

export interface ObservedNeighbours {
  readonly filterTables: Reading<readonly FilterTable[]>;
  readonly leftovers: Reading<readonly Leftover[]>;
  /** Some proxy's rules have lately taken a connection to these ports of 127.0.0.1. */
  readonly loopbackPorts: Reading<readonly number[]>;
  readonly runtimeConfigs: readonly (readonly [path: string, text: string])[];
}

export async function observeNeighbours(host: Host): Promise<ObservedNeighbours> {
  const registries = (await host.list(REGISTRY_HOSTS))?.value ?? [];
  const files = new ObservedFiles();
  for (const path of [...RUNTIME_CONFIGS, ...registries.map((name) => join(REGISTRY_HOSTS, name, "hosts.toml"))])
    await files.add(host, path);
  const [filterTables, leftovers, loopbackPorts] = await Promise.all([
    readingOf(readFilterTables()),
    readingOf(findLeftovers()),
    readingOf(listDnatFlows("127.0.0.1").then((flows) => flows.map(({ frontend }) => frontend.port))),
  ]);
  return { filterTables, leftovers, loopbackPorts, runtimeConfigs: files.textsUnder() };
}
