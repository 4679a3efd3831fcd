import { X509Certificate } from "node:crypto";
import { createSecureContext, type SecureContext } from "node:tls";
import { ConfigError, messageOf } from "../base/errors.js";
import type { ForwardProxy } from "../base/forward-proxy.js";
import { SECOND } from "../base/time/clock.js";
import { execClusterOf, type PluginCredential, runPlugin } from "./exec-plugin.js";
import type { Context } from "./load.js";
import { contentOf } from "./material.js";
import { systemAuthorities } from "./system-trust.js";

/** Rotated files are picked up this soon. Reading a few small files at this rate costs nothing. */
export const REREAD_MS = 2 * SECOND;

/** What a request needs in order to trust a server, and to be known by it. */
export interface Identity {
  /** The CA and any client certificate. It stays the same object while they stay the same. */
  readonly tls: SecureContext;
  /** The only name that a server's certificate may be checked against. */
  readonly tlsServerName?: string;
  /** The kubeconfig's own name for the cluster. */
  readonly serverHost: string;
  readonly proxy?: ForwardProxy | undefined;
  readonly token?: string;
  readonly headers?: Context["headers"];
  /** The anonymous identity has the same CA and no credentials. It is undefined if there are none to leave out. */
  readonly anonymous?: Identity;
}

export interface CredentialSource {
  current(): Promise<Identity>;
  /** A server has answered `identity` with 401. */
  rejected(identity: Identity): void;
  close(): void;
}

/** A context's certificates and tokens, kept fresh as their files rotate and as a plugin's answers expire. */
export class Credentials implements CredentialSource {
  /** Why the last reading failed, if it did. */
  problem: string | undefined;
  /** The anonymous identity is available even when the user's own credentials are not. */
  anonymous: Identity | undefined;
  private identity: Identity | undefined;
  private pems: { ca?: string; cert?: string; key?: string } = {};
  private systemStore: string[] | undefined;
  private fromPlugin: PluginCredential | undefined;
  private reading: Promise<Identity> | undefined;
  private readAt = -Infinity;
  private readonly closed = new AbortController();

  constructor(
    private readonly context: Context,
    private readonly proxy?: ForwardProxy,
  ) {}

  /** If a reading fails after one has worked, the last good identity stays in use: a kubelet's certificate is briefly missing as it rotates. */
  async current(): Promise<Identity> {
    if (this.identity && performance.now() - this.readAt < REREAD_MS && !this.pluginExpired()) return this.identity;
    this.reading ??= this.readOrKeep().finally(() => (this.reading = undefined));
    return this.reading;
  }

  /** A server has rejected `identity`, so the next use reads everything again. */
  rejected(identity: Identity): void {
    if (identity !== this.identity) return;
    this.fromPlugin = undefined;
    this.readAt = -Infinity;
  }

  close(): void {
    this.closed.abort();
  }

  private pluginExpired(): boolean {
    return this.fromPlugin !== undefined && Date.now() >= this.fromPlugin.expiresAt;
  }

  private async readOrKeep(): Promise<Identity> {
    try {
      this.identity = await this.read();
      this.problem = undefined;
    } catch (error) {
      this.problem = messageOf(error);
      // A plugin's credential is only ever replaced because it no longer works.
      if (this.context.exec) this.identity = undefined;
      if (!this.identity) throw error;
    }
    this.readAt = performance.now();
    return this.identity;
  }

  private async read(): Promise<Identity> {
    const { context } = this;
    const ca = await contentOf(context.ca);
    const trusted = ca ?? (this.systemStore ??= await systemAuthorities());
    if (!this.anonymous || ca !== this.pems.ca) {
      this.anonymous = {
        tls: secureContext({ ca: trusted }),
        proxy: this.proxy,
        tlsServerName: context.tlsServerName,
        serverHost: context.server.host,
      };
      this.pems = { ca };
    }
    const { cert, key, token } = await this.readUser(ca);
    if (token !== undefined && !/^[!-~]+$/.test(token)) {
      throw new ConfigError("the token is empty, or holds spaces or other characters that a token cannot");
    }
    if (cert === undefined && token === undefined && !context.headers) return this.anonymous;

    const unchanged = this.identity?.anonymous === this.anonymous && cert === this.pems.cert && key === this.pems.key;
    if (unchanged && this.identity && token === this.identity.token) return this.identity;
    const tls = unchanged && this.identity ? this.identity.tls : secureContext({ ca: trusted, cert, key });
    this.pems = { ca, cert, key };
    return { ...this.anonymous, tls, token, headers: context.headers, anonymous: this.anonymous };
  }

  private async readUser(ca: string | undefined): Promise<Omit<PluginCredential, "expiresAt">> {
    const { context } = this;
    const [cert, key, token] = await Promise.all([context.cert, context.key, context.token].map(contentOf));
    // As in client-go, a plugin runs only when the kubeconfig gives nothing else.
    if (!context.exec || (cert ?? token ?? context.headers?.authorization) !== undefined)
      return { cert, key, token: token?.trim() };
    if (!this.fromPlugin || this.pluginExpired()) {
      this.fromPlugin = await runPlugin(context.exec, execClusterOf(context, ca), this.closed.signal);
    }
    return this.fromPlugin;
  }
}

function secureContext(pems: { ca: string | string[]; cert?: string; key?: string }): SecureContext {
  const attempt = <T>(what: string, make: () => T): T => {
    try {
      return make();
    } catch (error) {
      throw new ConfigError(`${what} (${messageOf(error)})`);
    }
  };
  // OpenSSL passes over a CA or certificate that is empty or unreadable, and the failure would only show later.
  const { ca, cert } = pems;
  if (typeof ca === "string")
    attempt("the certificate authority is not a PEM certificate", () => new X509Certificate(ca));
  if (cert !== undefined) attempt("the client certificate is not a PEM certificate", () => new X509Certificate(cert));
  if (pems.key === "") throw new ConfigError("the client key is empty");
  return attempt("the client key is unreadable, or does not belong to the client certificate", () =>
    // Go trusts every certificate that it is given as a CA, be it a root or not.
    createSecureContext({ ...pems, allowPartialTrustChain: true }),
  );
}
