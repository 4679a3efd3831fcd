import type { RequestOptions } from "node:https";
import { isDeepStrictEqual } from "node:util";
import type { KubeConfig } from "@kubernetes/client-node";
import { parseServer } from "../../base/address.js";
import { Credentials, type CredentialSource, type Identity, REREAD_MS } from "../../kubeconfig/credentials.js";
import { type Context, HTTPS_PORT, type Material } from "../../kubeconfig/load.js";
import { proxyFor } from "../../kubeconfig/proxy.js";

/** Credentials as the official client works them out, so that each of its authenticators keeps working. */
export class OfficialClientCredentials implements CredentialSource {
  private context: Context | undefined;
  private credentials: Credentials | undefined;
  private latest: Promise<Identity> | undefined;
  private readAt = 0;

  constructor(private readonly official: KubeConfig) {}

  current(): Promise<Identity> {
    if (!this.latest || performance.now() - this.readAt >= REREAD_MS) {
      this.readAt = performance.now();
      this.latest = this.read();
    }
    return this.latest;
  }

  rejected(): void {
    this.latest = undefined;
  }

  close(): void {}

  private async read(): Promise<Identity> {
    const options: RequestOptions & { headers: Record<string, string> } = { headers: {} };
    await this.official.applyToHTTPSOptions(options);
    const cluster = this.official.getCurrentCluster();
    const inline = (value: unknown): Material | undefined => (value ? { inline: String(value) } : undefined);
    const context: Context = {
      server: parseServer(cluster?.server ?? "", HTTPS_PORT),
      servers: [],
      tlsServerName: cluster?.tlsServerName,
      proxyUrl: cluster?.proxyUrl,
      ca: inline(options.ca),
      cert: inline(options.cert),
      key: inline(options.key),
      token: inline(/^Bearer (.*)/s.exec(options.headers.Authorization ?? "")?.[1]),
      unsupported: [],
    };
    // The same credentials must stay the same object, or warm connections would be dropped.
    if (!this.credentials || !isDeepStrictEqual(context, this.context)) {
      this.context = context;
      // The official client takes a proxy from proxy-url alone, and ignores HTTPS_PROXY.
      this.credentials = new Credentials(context, proxyFor(context, {}));
    }
    return this.credentials.current();
  }
}
