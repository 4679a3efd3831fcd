// Has kubeadm issue an apiserver's serving certificate.
import { mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stringify } from "yaml";
import { readText } from "../base/files.js";
import { run } from "./run.js";

export interface ServingCertificateRequest {
  /** This folder holds ca.crt and ca.key. Nothing is written to it. */
  readonly pkiDir: string;
  readonly clusterConfiguration: { readonly apiVersion?: string };
  readonly nodeName: string;
  readonly advertiseAddress: string;
}

/** Resolves to the new certificate and its key, in PEM. */
export async function issueServingCertificate(
  request: ServingCertificateRequest,
): Promise<{ cert: string; key: string }> {
  const { pkiDir, clusterConfiguration, nodeName, advertiseAddress } = request;
  // kubeadm issues nothing while the old files are in its folder, and the apiserver must never be without them.
  const dir = await mkdtemp(join(tmpdir(), "kubemoor-"));
  try {
    for (const name of ["ca.crt", "ca.key"]) await symlink(join(pkiDir, name), join(dir, name));
    const documents = [
      {
        apiVersion: clusterConfiguration.apiVersion,
        kind: "InitConfiguration",
        localAPIEndpoint: { advertiseAddress },
        // This phase uses no container runtime, but kubeadm would look for one.
        nodeRegistration: { name: nodeName, criSocket: "unix:///unused.sock" },
      },
      { ...clusterConfiguration, certificatesDir: dir },
    ];
    const config = join(dir, "kubeadm.yaml");
    await writeFile(config, documents.map((each) => stringify(each, { version: "1.1" })).join("---\n"));
    await run("kubeadm", ["init", "phase", "certs", "apiserver", `--config=${config}`]);
    return { cert: await readText(join(dir, "apiserver.crt")), key: await readText(join(dir, "apiserver.key")) };
  } finally {
    await rm(dir, { recursive: true });
  }
}
