// Lets `check` look at a cluster from a node that has no kubeconfig yet.
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { get } from "node:https";
import type { ConfigMapObject } from "../../api/objects.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { readBody } from "../../base/read-body.js";
import { withTimeout } from "../../base/signals.js";
import { SECOND } from "../../base/time/clock.js";
import type { Context } from "../../kubeconfig/load.js";
import { NAME_IN_EVERY_CERTIFICATE } from "../../kubeconfig/load.js";
import { CLUSTER_INFO, configMapPath, describeConfigMap, embeddedIn } from "./config-maps.js";

/** Five seconds allow for two lost SYNs. */
const FETCH_TIMEOUT_MS = 5 * SECOND;
/** No ConfigMap holds more than 1 MiB. */
const MAX_BYTES = 2 * 1024 * 1024;

/** Gives a context with no credentials, and with the CA that the cluster publishes. Nothing vouches for that CA, so nothing is stored. */
export async function anonymousContext(servers: readonly Endpoint[]): Promise<Context> {
  try {
    return await Promise.any(
      servers.map((server) => withTimeout(FETCH_TIMEOUT_MS, (signal) => askFor(server, signal))),
    );
  } catch (error) {
    const causes = (error as AggregateError).errors.map(
      (each, index) => `${formatEndpoint(servers[index] as Endpoint)}: ${messageOf(each)}`,
    );
    throw new Error(
      `this node has no kubeconfig, and cannot read ${describeConfigMap(CLUSTER_INFO)} (${causes.join("; ")})`,
    );
  }
}

async function askFor(server: Endpoint, signal: AbortSignal): Promise<Context> {
  const request = get({
    ...server,
    path: configMapPath(CLUSTER_INFO),
    rejectUnauthorized: false,
    agent: false,
    signal,
  });
  const [response] = (await once(request, "response")) as [IncomingMessage];
  const body = await readBody(response, MAX_BYTES);
  if (response.statusCode !== 200) throw new Error(`it answered ${response.statusCode}`);
  const info = embeddedIn(JSON.parse(body) as ConfigMapObject, CLUSTER_INFO);
  const ca = info.value?.file.document.getIn(["clusters", 0, "cluster", "certificate-authority-data"]);
  if (typeof ca !== "string") throw new Error("it holds no CA");
  const inline = Buffer.from(ca, "base64").toString();
  return { server, servers: [], tlsServerName: NAME_IN_EVERY_CERTIFICATE, ca: { inline }, unsupported: [] };
}
