import { createHash, generateKeyPairSync, X509Certificate } from "node:crypto";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse, stringify } from "yaml";
import type { Host } from "../network/host.js";

export interface User {
  readonly cert: string;
  readonly key: string;
}

type Pems = Readonly<Record<"ca" | "cert" | "key", string>>;

/** One certificate serves every etcd member and its clients. */
export interface EtcdCertificates {
  readonly files: Pems;
  readonly pems: Pems;
}

/** The cluster's certificates. The real kubeadm issues them, so they carry the names that users have. */
export class Pki {
  private constructor(
    private readonly hub: Host,
    readonly dir: string,
    private readonly serviceCidr: string,
  ) {}

  static async create(hub: Host, dir: string, serviceCidr: string): Promise<Pki> {
    const pki = new Pki(hub, dir, serviceCidr);
    const config = pki.writeConfig(dir, hub.name, hub.ipv4, {});
    await hub.run(["kubeadm", "init", "phase", "certs", "ca", "--config", config]);
    const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    writeFileSync(join(dir, "sa.pub"), publicKey.export({ type: "spki", format: "pem" }));
    writeFileSync(join(dir, "sa.key"), privateKey.export({ type: "sec1", format: "pem" }));
    return pki;
  }

  get ca(): string {
    return readFileSync(join(this.dir, "ca.crt"), "utf8");
  }

  /** This is the hash with which `kubeadm join` pins the CA. */
  get caHash(): string {
    const key = new X509Certificate(this.ca).publicKey.export({ type: "spki", format: "der" });
    return `sha256:${createHash("sha256").update(key).digest("hex")}`;
  }

  async issueEtcd(ips: readonly string[]): Promise<EtcdCertificates> {
    const dir = join(this.dir, "for-etcd");
    const config = this.writeConfig(dir, this.hub.name, this.hub.ipv4, {
      etcd: { local: { serverCertSANs: ips } },
      // An apiserver opens a connection for each resource, and RSA would make a start on two cores much slower.
      encryptionAlgorithm: "ECDSA-P256",
    });
    for (const phase of ["etcd-ca", "etcd-server"])
      await this.hub.run(["kubeadm", "init", "phase", "certs", phase, "--config", config]);
    const each = (value: (path: string) => string): Pems => ({
      ca: value(join(dir, "etcd/ca.crt")),
      cert: value(join(dir, "etcd/server.crt")),
      key: value(join(dir, "etcd/server.key")),
    });
    return { files: each((path) => path), pems: each((path) => readFileSync(path, "utf8")) };
  }

  /** Returns the folder that holds apiserver.crt and apiserver.key. The certificate is new each time only with `validFor`. */
  async issueServing(name: string, ip: string, extraNames: readonly string[], validFor?: string): Promise<string> {
    const usualDir = join(this.dir, [name, ...extraNames].join("+"));
    const dir = validFor ? mkdtempSync(`${usualDir}-`) : usualDir;
    const config = this.writeConfig(dir, name, ip, {
      apiServer: { certSANs: extraNames },
      certificateValidityPeriod: validFor,
    });
    for (const file of ["ca.crt", "ca.key"]) copyFileSync(join(this.dir, file), join(dir, file));
    await this.hub.run(["kubeadm", "init", "phase", "certs", "apiserver", "--config", config]);
    return dir;
  }

  async issueUser(name: string, group?: string): Promise<User> {
    const identity = ["--client-name", name, ...(group ? ["--org", group] : [])];
    const config = join(this.dir, "kubeadm.yaml");
    const { user } = parse(await this.hub.run(["kubeadm", "kubeconfig", "user", "--config", config, ...identity]))
      .users[0];
    const decode = (field: string): string => Buffer.from(user[field], "base64").toString();
    return { cert: decode("client-certificate-data"), key: decode("client-key-data") };
  }

  private writeConfig(dir: string, name: string, ip: string, clusterConfiguration: object): string {
    const apiVersion = "kubeadm.k8s.io/v1beta4";
    const documents = [
      {
        apiVersion,
        kind: "InitConfiguration",
        localAPIEndpoint: { advertiseAddress: ip },
        nodeRegistration: { name, criSocket: "unix:///run/none.sock" },
      },
      {
        apiVersion,
        kind: "ClusterConfiguration",
        kubernetesVersion: "v1.34.0",
        certificatesDir: dir,
        networking: { serviceSubnet: this.serviceCidr },
        ...clusterConfiguration,
      },
    ];
    mkdirSync(dir, { recursive: true });
    writeFileSync(join(dir, "kubeadm.yaml"), documents.map((document) => stringify(document)).join("---\n"));
    return join(dir, "kubeadm.yaml");
  }
}
