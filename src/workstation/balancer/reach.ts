// Refuses a cluster that a balancer on this machine could not serve as the kubeconfig asks.
import { parseServer } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { type ClusterEntry, HTTPS_PORT } from "../../kubeconfig/load.js";
import { proxyFor } from "../../kubeconfig/proxy.js";

const NO_PROXY = "a balancer dials the apiservers directly, and cannot go through";

export function refuseUnreachableByRelay({ fields, file, at }: ClusterEntry): void {
  if (fields["proxy-url"]) file.refuse([...at, "proxy-url"], `${NO_PROXY} a proxy`);
  if (fields["insecure-skip-tls-verify"])
    file.refuse(
      [...at, "insecure-skip-tls-verify"],
      "only TLS tells a balancer's replicas from strangers; give the cluster's CA",
    );
  file.at([...at, "server"], () => refuseBehindProxy(fields.server ?? ""));
}

/** `url` is the server that the kubeconfig named before, for which a client would have used the proxy. */
export function refuseBehindProxy(url: string): void {
  const server = parseServer(url, HTTPS_PORT);
  const proxy = proxyFor({ server }, process.env);
  if (proxy)
    throw new ConfigError(
      `${NO_PROXY} ${proxy.description}. If they can be reached without it, add ${server.host} to NO_PROXY`,
    );
}
