// A kubeconfig with no CA relies on the system's store. Node 20 does not read that, so this looks where Go does.
import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { rootCertificates } from "node:tls";
import { readText } from "../base/files.js";

const BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/pki/tls/cacert.pem",
  "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
  "/etc/ssl/cert.pem",
];
const FOLDERS = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/** What Node itself trusts is included. As in Go, a file that cannot be read adds nothing, and the handshake then says so. */
export async function systemAuthorities(): Promise<string[]> {
  const { SSL_CERT_FILE, SSL_CERT_DIR, NODE_EXTRA_CA_CERTS } = process.env;
  const inFolder = async (folder: string): Promise<string[]> =>
    (await readdir(folder).catch(() => [])).map((name) => join(folder, name));
  const inFolders = await Promise.all((SSL_CERT_DIR ? SSL_CERT_DIR.split(delimiter) : FOLDERS).map(inFolder));
  const paths = [SSL_CERT_FILE || BUNDLES.find(existsSync), NODE_EXTRA_CA_CERTS, ...inFolders.flat()];
  const certificates = new Set(rootCertificates);
  for (const path of paths) {
    const text = path ? await readText(path).catch(() => "") : "";
    for (const pem of text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [])
      certificates.add(pem);
  }
  return [...certificates];
}
