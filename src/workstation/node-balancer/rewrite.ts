// Points a cluster entry at the balancer that runs on a node, and back.
import { isDeepStrictEqual } from "node:util";
import { chooseSeeds } from "../../apiservers/discovery/membership.js";
import { isOwnAddress } from "../../balancer/own-address.js";
import { isLoopback } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { type ClusterEntry, contextFrom } from "../../kubeconfig/load.js";
import { PREVIOUS_EXTENSION, PREVIOUS_FORMAT, type PreviousCluster } from "../../kubeconfig/previous-extension.js";
import { addressOf, redirect, type Redirection, undoRedirect } from "../files/edit-cluster.js";

/** With no `seeds`, the entry's own servers are kept as the seeds. */
export function pointAtBalancer(cluster: ClusterEntry, { balancer, seeds: given, serverName }: Redirection): YamlFile {
  const { fields, file, at } = cluster;
  if (fields["proxy-url"])
    file.refuse([...at, "proxy-url"], "a proxy cannot reach the balancer on this machine's loopback; remove it first");
  const context = contextFrom({ cluster });
  const own = { listen: [balancer], serviceIps: [process.env.KUBERNETES_SERVICE_HOST] };
  const seeds = chooseSeeds(given, context).filter((seed) => !isOwnAddress(seed, own));
  if (seeds.length === 0)
    throw new ConfigError(`${file.path} names no apiserver but the balancer or the ClusterIP: give --server`);

  const previous = addressOf(cluster);
  const { server } = context;
  const wasMoved = isDeepStrictEqual(server, balancer) || (isLoopback(server.host) && previous.servers !== undefined);
  const records = wasMoved ? {} : { [PREVIOUS_EXTENSION]: PREVIOUS_FORMAT.withVersion(previous) };
  return redirect(cluster, { balancer, seeds, serverName }, records);
}

export function pointBack(cluster: ClusterEntry, previous: PreviousCluster): YamlFile {
  return undoRedirect(cluster, previous, PREVIOUS_EXTENSION);
}
