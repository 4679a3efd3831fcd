// Reissues this node's apiserver certificate, once `adopt cluster` has put the listener's address in kubeadm's certSANs.
import { createPrivateKey, X509Certificate } from "node:crypto";
import { join } from "node:path";
import { certificateNames } from "../../api/certificate-names.js";
import { valueOf } from "../../api/reading.js";
import { formatEndpoint } from "../../base/address.js";
import { SECOND } from "../../base/time/clock.js";
import { setField } from "../../base/yaml/edit.js";
import { configurationIn } from "../../inspect/cluster/config-maps.js";
import type { Inspection } from "../../inspect/inspection.js";
import type { OwnApiserver } from "../../inspect/node/node.js";
import { hasName } from "../../replicas/compare/certificates.js";
import { type ChangePlan, waitUntil } from "../plan.js";
import type { NodePorts } from "./actions.js";

/** An apiserver is told of a changed file at once, and also looks every minute. */
const RELOAD_TIMEOUT_MS = 75 * SECOND;

interface KeyPair {
  readonly cert: string;
  readonly key: string;
}

export function planCertificate({ node, cluster }: Inspection, host: string): ChangePlan<NodePorts> {
  const { apiserver } = node;
  const kubeadm = cluster?.kubeadm.value;
  const cert = apiserver && node.files.text(apiserver.certPath);
  const certSANs = configurationIn(kubeadm).apiServer?.certSANs ?? [];
  if (!apiserver || !cert || !kubeadm || !certSANs.includes(host)) return { actions: [] };
  const names = certificateNames(new X509Certificate(cert).subjectAltName);
  if (hasName(names, host)) return { actions: [] };

  const { certPath, keyPath, pkiDir, advertised } = apiserver;
  if (!node.files.has(join(pkiDir, "ca.key"))) {
    const command = `openssl x509 -x509toreq -copy_extensions copy -in ${certPath} -key ${keyPath}`;
    const purpose = `get the request from which your external CA must issue ${certPath} again, with IP:${host} added`;
    return { actions: [], instructions: [{ where: "this node", command, purpose }] };
  }
  const request = {
    pkiDir,
    // Clients may use a name that the certificate has and the configuration lacks.
    clusterConfiguration: setField(kubeadm.file, ["apiServer", "certSANs"], [...new Set([...certSANs, ...names])]),
    nodeName: cluster.nodeName,
    advertiseAddress: advertised.host,
  };
  const summary = `have kubeadm issue ${certPath} again with ${host} added, and wait until the apiserver serves it`;
  return {
    actions: [
      {
        summary,
        apply: async (ports) => install(ports, apiserver, cert, await ports.host.issueCertificate(request), host),
      },
    ],
  };
}

async function install(
  ports: NodePorts,
  apiserver: OwnApiserver,
  oldCert: string,
  issued: KeyPair,
  name: string,
): Promise<void> {
  const { host, api } = ports;
  const { certPath, keyPath, advertised } = apiserver;
  // The key goes first. If this is killed in between, the certificate still lacks the name, and the next run issues both again.
  const swap = async (from: KeyPair, to: KeyPair): Promise<void> => {
    await host.replace(keyPath, from.key, to.key);
    await host.replace(certPath, from.cert, to.cert);
  };
  const look = (): Promise<string | undefined> =>
    api.servedNames(advertised).then(
      (names) => (hasName(names, name) ? undefined : `${formatEndpoint(advertised)} still serves the old certificate`),
      () => `the apiserver at ${formatEndpoint(advertised)} does not answer`,
    );
  const old = {
    cert: oldCert,
    key: valueOf((await host.read(keyPath)) ?? { unknown: `${keyPath} does not exist` }).text,
  };
  await swap(old, issued);
  try {
    await waitUntil(look, RELOAD_TIMEOUT_MS, ports);
  } catch (error) {
    if (new X509Certificate(old.cert).checkPrivateKey(createPrivateKey(old.key))) await swap(issued, old);
    throw error;
  }
}
