// Reads what this node's firewall, container runtime and kube-proxy have set up.
import { join } from "node:path";
import { type Reading, readingOf } from "../../api/reading.js";
import { listDnatFlows } from "../../kernel/conntrack.js";
import { type FilterTable, readFilterTables, readNftVersion } from "../../kernel/firewall.js";
import { findLeftovers, type Leftover } from "../../proxy/neighbours/kube-proxy-leftovers.js";
import type { Host } from "../host.js";
import { ObservedFiles } from "./files.js";

const RUNTIME_CONFIGS = ["/etc/containerd/config.toml", "/etc/docker/daemon.json", "/etc/containers/registries.conf"];
const REGISTRY_HOSTS = "/etc/containerd/certs.d";

export interface ObservedNeighbours {
  readonly filterTables: Reading<readonly FilterTable[]>;
  /** A host with no nft has undefined. */
  readonly nftVersion: Reading<string> | undefined;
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
  const [filterTables, nftVersion, leftovers, loopbackPorts] = await Promise.all([
    readingOf(readFilterTables()),
    host.isInstalled("nft") ? readingOf(readNftVersion()) : undefined,
    readingOf(findLeftovers()),
    readingOf(listDnatFlows("127.0.0.1").then((flows) => flows.map(({ frontend }) => frontend.port))),
  ]);
  return { filterTables, nftVersion, leftovers, loopbackPorts, runtimeConfigs: files.textsUnder() };
}
