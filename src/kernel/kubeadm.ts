// Has kubeadm issue an apiserver's serving certificate.
import { mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readText } from "../base/files.js";
import { setField } from "../base/yaml/edit.js";
import type { YamlFile } from "../base/yaml/file.js";
import { toYaml } from "../base/yaml/write.js";
import { run } from "./run.js";

export interface ServingCertificateRequest {
  /** The PKI folder holds ca.crt and ca.key. Nothing is written to it. */
  readonly pkiDir: string;
  readonly clusterConfiguration: YamlFile;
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
    const init = toYaml({
      apiVersion: clusterConfiguration.document.get("apiVersion"),
      kind: "InitConfiguration",
      localAPIEndpoint: { advertiseAddress },
      // kubeadm's certificate phase uses no container runtime, but kubeadm would look for one.
      nodeRegistration: { name: nodeName, criSocket: "unix:///unused.sock" },
    });
    const config = join(dir, "kubeadm.yaml");
    await writeFile(config, `${init}---\n${setField(clusterConfiguration, ["certificatesDir"], dir).text}`);
    await run("kubeadm", ["init", "phase", "certs", "apiserver", `--config=${config}`]);
    return { cert: await readText(join(dir, "apiserver.crt")), key: await readText(join(dir, "apiserver.key")) };
  } finally {
    await rm(dir, { recursive: true });
  }
}
