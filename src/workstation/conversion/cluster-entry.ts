// Converts a cluster entry for a balancer on demand, and back. The entry keeps its name, so merges and edits reach it as before.
import { readFileSync } from "node:fs";
import * as z from "zod";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { StoredFormat } from "../../base/stored-format.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { type ClusterEntry, contextFrom, extensionOf, NAME_IN_EVERY_CERTIFICATE } from "../../kubeconfig/load.js";
import { PREVIOUS_CLUSTER } from "../../kubeconfig/previous-extension.js";
import { LOOPBACK, urlOf } from "../balancer/control.js";
import { addressOf, redirect, undoRedirect } from "../files/edit-cluster.js";
import type { BalancerArguments } from "../plugin/arguments.js";
import { ON_DEMAND_EXTENSION, versionOneOf } from "./version-1.js";

const record = z.object({
  id: z.string().regex(/^[\da-f]{8}$/),
  port: z.int(),
  idleSeconds: z.int().min(1),
  previous: PREVIOUS_CLUSTER,
});
const FORMAT = new StoredFormat(2, record);

export interface Conversion {
  /** The id tells this cluster's balancer from another's on the same port. */
  readonly id: string;
  readonly port: number;
  readonly idleSeconds: number;
  readonly seeds: readonly Endpoint[];
}

export function convertCluster(cluster: ClusterEntry, { id, port, idleSeconds, seeds }: Conversion): YamlFile {
  const records = {
    [ON_DEMAND_EXTENSION]: FORMAT.withVersion({ id, port, idleSeconds, previous: addressOf(cluster) }),
  };
  return redirect(cluster, { balancer: { host: LOOPBACK, port }, seeds }, records);
}

export function restoreCluster(cluster: ClusterEntry): YamlFile {
  const stored = recordOf(cluster);
  if (!stored) return cluster.file;
  if (isInForce(cluster, stored)) return undoRedirect(cluster, stored.previous, ON_DEMAND_EXTENSION);
  // The entry was given another server, which stays. The seeds may be those of another cluster, and go.
  const { server, tlsServerName } = addressOf(cluster);
  const isNameOurs = tlsServerName === NAME_IN_EVERY_CERTIFICATE && !stored.previous.tlsServerName;
  return undoRedirect(cluster, { server, tlsServerName: isNameOurs ? undefined : tlsServerName }, ON_DEMAND_EXTENSION);
}

/** Gives undefined unless the entry points at a balancer on demand. */
export function conversionOf(cluster: ClusterEntry): Conversion | undefined {
  const stored = recordOf(cluster);
  const found = stored && isInForce(cluster, stored) ? stored : versionOneOf(cluster);
  if (!found) return undefined;
  const { server, servers } = contextFrom({ cluster });
  return { id: found.id, port: server.port, idleSeconds: found.idleSeconds, seeds: servers };
}

/** Gives what the plugin must know of this cluster, since not every client tells it. */
export function balancerArgumentsOf(cluster: ClusterEntry): BalancerArguments | undefined {
  const stored = recordOf(cluster);
  if (!stored || !isInForce(cluster, stored)) return undefined;
  const { id, port, idleSeconds, previous } = stored;
  const { servers, ca } = contextFrom({ cluster });
  const pem = ca && ("file" in ca ? readFileSync(ca.file) : Buffer.from(ca.inline));
  return {
    id,
    port,
    idleSeconds,
    seeds: servers.map(formatEndpoint),
    server: previous.server,
    tlsServerName: previous.tlsServerName,
    caPath: ca && "file" in ca ? ca.file : undefined,
    caData: pem?.toString("base64"),
  };
}

function recordOf(cluster: ClusterEntry): z.output<typeof record> | undefined {
  const { fields, file, at } = cluster;
  const extension = extensionOf(fields, ON_DEMAND_EXTENSION);
  if (extension === undefined || versionOneOf(cluster)) return undefined;
  return (
    FORMAT.read(extension).value ??
    file.refuse([...at, "extensions"], `${ON_DEMAND_EXTENSION} is damaged, or from a newer kubemoor`)
  );
}

function isInForce({ fields }: ClusterEntry, { port }: { readonly port: number }): boolean {
  return fields.server === urlOf(port);
}
