import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:tls";
import { certificateNames } from "../../api/certificate-names.js";
import type { Channel } from "../../api/channel.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { withTimeout } from "../../base/signals.js";
import { SECOND } from "../../base/time/clock.js";
import type { Session } from "../../kube/session.js";
import { needsPermission, type Reading } from "../../api/reading.js";
import { readClientCas } from "./client-cas.js";

/** The timeout allows for one lost SYN, which the kernel sends again after a second. */
export const HANDSHAKE_TIMEOUT_MS = 1.5 * SECOND;
/** A busy apiserver takes some seconds to write its /metrics. */
const READ_TIMEOUT_MS = 10 * SECOND;
/** A busy apiserver's metrics are some tens of megabytes. */
const MAX_BODY_BYTES = 256 * 1024 * 1024;
/** At most this many requests for discovery are sent to one replica at a time. */
export const MAX_CONNECTIONS = 8;

export interface Certificate {
  readonly fingerprint: string;
  readonly issuer: string;
  readonly notAfter: string;
  /** The names are the DNS names and IP addresses in the certificate's subjectAltName. */
  readonly names: readonly string[];
}

interface DirectResponse {
  readonly status: number;
  readonly body: string;
  readonly etag: string | undefined;
  /** The time is from the Date header, and so the replica's own clock, in milliseconds since 1970. */
  readonly at: number;
}

interface DirectRequest {
  readonly accept?: string;
  readonly post?: object;
  readonly patch?: object;
  readonly anonymously?: boolean;
  readonly timeoutMs?: number;
}

/** A reading that failed with an HTTP answer has that answer's status code. */
type DirectReading<T> = Reading<T> & { readonly status?: number };

/** Talks to one replica with no failover, since here it matters which replica answers. */
export class DirectClient {
  readonly address: string;
  private readonly channel: Channel;

  constructor(
    private readonly session: Session,
    readonly endpoint: Endpoint,
  ) {
    this.address = formatEndpoint(endpoint);
    this.channel = session.openChannel(endpoint, MAX_CONNECTIONS);
  }

  async request(
    path: string,
    { accept = "application/json, */*", post, patch, anonymously, timeoutMs = READ_TIMEOUT_MS }: DirectRequest = {},
  ): Promise<DirectResponse> {
    const identity = await this.session.readIdentity();
    const sent = post ?? patch;
    const [method, type] = patch ? ["PATCH", "application/merge-patch+json"] : ["POST", "application/json"];
    const { status, headers, body } = await this.channel.exchange(
      (anonymously && identity.anonymous) || identity,
      {
        path,
        method: sent ? method : "GET",
        headers: { accept, ...(sent && { "content-type": type }) },
        body: sent && Buffer.from(JSON.stringify(sent)),
      },
      { timeoutMs, maxBytes: MAX_BODY_BYTES },
    );
    return { status, body, etag: headers.etag, at: Date.parse(headers.date ?? "") };
  }

  /** `permission` names what a 403 means is missing. */
  async read<T>(
    path: string,
    permission: string,
    parse: (answer: DirectResponse) => T,
    options?: DirectRequest,
  ): Promise<DirectReading<T>> {
    try {
      const answer = await this.request(path, options);
      if (answer.status < 300) return { value: parse(answer) };
      const causes: Record<number, string> = {
        401: "these credentials are rejected (401)",
        403: needsPermission(permission),
      };
      return {
        unknown: causes[answer.status] ?? `${path.split("?")[0]} answered ${answer.status}`,
        status: answer.status,
      };
    } catch (error) {
      return { unknown: `${path.split("?")[0]} failed: ${messageOf(error)}` };
    }
  }

  readJson<T>(path: string, permission: string, options?: DirectRequest): Promise<DirectReading<T>> {
    return this.read(path, permission, ({ body }) => JSON.parse(body) as T, options);
  }

  /** Reads the certificate in a handshake that verifies nothing and sends no credentials, so that a wrong certificate can be described too. */
  async certificate(): Promise<Certificate> {
    const identity = await this.session.readIdentity();
    const { proxy, tls: secureContext } = identity.anonymous ?? identity;
    const target = { ...this.endpoint, secureContext, rejectUnauthorized: false };
    const socket = proxy
      ? await withTimeout(HANDSHAKE_TIMEOUT_MS, (signal) => proxy.connect(target, signal))
      : connect(target).on("error", () => {});
    try {
      if (!proxy) await withTimeout(HANDSHAKE_TIMEOUT_MS, (signal) => once(socket, "secureConnect", { signal }));
      const { fingerprint256, issuer, validTo, subjectAltName } = new X509Certificate(socket.getPeerCertificate().raw);
      return {
        fingerprint: fingerprint256,
        issuer: issuer.replaceAll("\n", ","),
        notAfter: new Date(validTo).toISOString(),
        names: certificateNames(subjectAltName),
      };
    } finally {
      socket.destroy();
    }
  }

  async clientCas(): Promise<Reading<string[]>> {
    const { proxy } = await this.session.readIdentity();
    return proxy
      ? { unknown: "client CAs are not read through a proxy" }
      : readClientCas(this.endpoint, HANDSHAKE_TIMEOUT_MS);
  }

  close(): void {
    this.channel.disconnect();
  }
}
