// Reissues this node's apiserver certificate, once `adopt cluster` has put the listener's address in kubeadm's certSANs.
import { createPrivateKey, X509Certificate } from "node:crypto";
import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { certificateNames } from "../../api/certificate-names.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { readText, removeTemporaries, writeAtomically } from "../../base/files.js";
import { SECOND } from "../../base/time/clock.js";
import { configurationIn, KUBEADM_CONFIG, readEmbedded } from "../../check/cluster/config-maps.js";
import { advertisedAddress } from "../../check/node/kubeconfigs.js";
import { issueServingCertificate } from "../../kernel/kubeadm.js";
import { hasName } from "../../replicas/compare/certificates.js";
import { DirectClient } from "../../replicas/observe/direct-client.js";
import { type Step, waitUntil } from "../procedure.js";
import type { NodeContext } from "./context.js";

/** An apiserver is told of a changed file at once, and also looks every minute. */
const RELOAD_TIMEOUT_MS = 75 * SECOND;

export function reissueCertificate(node: NodeContext, { host }: Endpoint): Step {
  const { cluster, kubernetesDir } = node.inputs;
  const pkiDir = resolve(kubernetesDir, "pki");
  const [certPath, keyPath] = [join(pkiDir, "apiserver.crt"), join(pkiDir, "apiserver.key")];
  // The key goes first. If this is killed in between, the certificate still lacks the name, and the next run issues both again.
  const install = async ({ cert, key }: { cert: string; key: string }): Promise<void> => {
    await Promise.all([keyPath, certPath].map(removeTemporaries));
    await writeAtomically(keyPath, key, await stat(keyPath));
    await writeAtomically(certPath, cert, await stat(certPath));
  };

  return async () => {
    const advertised = await advertisedAddress(kubernetesDir);
    if (!advertised || !existsSync(certPath) || !node.hasJoined || "error" in cluster) return [];
    const cert = await readText(certPath);
    const names = certificateNames(new X509Certificate(cert).subjectAltName);
    if (hasName(names, host)) return [];
    const { value: embedded } = await readEmbedded(cluster.session.api, KUBEADM_CONFIG);
    const configuration = embedded ? configurationIn(embedded) : {};
    const certSANs = configuration.apiServer?.certSANs ?? [];
    if (!certSANs.includes(host)) return [];
    if (!existsSync(join(pkiDir, "ca.key")))
      return [
        {
          where: "this node",
          command: `openssl x509 -x509toreq -copy_extensions copy -in ${certPath} -key ${keyPath}`,
          purpose: `get the request from which your external CA must issue ${certPath} again, with IP:${host} added`,
        },
      ];

    // Clients may use a name that the certificate has and the configuration lacks.
    const apiServer = { ...configuration.apiServer, certSANs: [...new Set([...certSANs, ...names])] };
    const request = {
      pkiDir,
      clusterConfiguration: { ...configuration, apiServer },
      advertiseAddress: advertised.host,
    };
    let key: string | undefined;
    const client = new DirectClient(cluster.session, advertised);
    const whyNotServed = (): Promise<string | undefined> =>
      client.certificate().then(
        (served) =>
          hasName(served.names, host) ? undefined : `${formatEndpoint(advertised)} still serves the old certificate`,
        () => `the apiserver at ${formatEndpoint(advertised)} does not answer`,
      );
    return [
      {
        summary: `have kubeadm issue ${certPath} again, with ${host} beside its present names`,
        async apply() {
          const issued = await node.asKubelet((_, nodeName) => issueServingCertificate({ ...request, nodeName }));
          key = await readText(keyPath);
          await install(issued);
        },
        async undo() {
          if (key && new X509Certificate(cert).checkPrivateKey(createPrivateKey(key))) await install({ cert, key });
        },
      },
      {
        summary: "wait until the apiserver serves it, which takes no restart",
        apply: () => waitUntil(whyNotServed, RELOAD_TIMEOUT_MS, node.narrator),
      },
    ];
  };
}
