import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:tls";
import type { Channel } from "../../api/channel.js";
import { canonicalIp, type Endpoint, formatEndpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { readBody } from "../../base/read-body.js";
import { SECOND } from "../../base/time/clock.js";
import type { Session } from "../../kube/session.js";
import type { Reading } from "../report.js";

/** One lost SYN is sent again after a second. */
const HANDSHAKE_TIMEOUT_MS = 1.5 * SECOND;
/** An apiserver gives its own etcd check 2 s. */
export const READY_TIMEOUT_MS = 3 * SECOND;
const READ_TIMEOUT_MS = 10 * SECOND;
/** A busy apiserver's metrics are some tens of megabytes. */
const MAX_BODY_BYTES = 256 * 1024 * 1024;
export const CONNECTIONS = 8;

export interface Certificate {
  readonly fingerprint: string;
  readonly issuer: string;
  readonly notAfter: string;
  /** DNS names and addresses. */
  readonly names: readonly string[];
}

export interface DirectResponse {
  readonly status: number;
  readonly body: string;
  readonly etag: string | undefined;
  /** By the replica's own clock, in milliseconds since 1970. */
  readonly at: number;
}

export interface DirectRequest {
  readonly accept?: string;
  readonly post?: object;
  readonly anonymously?: boolean;
  readonly timeoutMs?: number;
}

/** A direct line to one replica, with no failover: here it matters who answers. */
export class DirectClient {
  readonly address: string;
  private readonly channel: Channel;

  constructor(
    private readonly session: Session,
    readonly endpoint: Endpoint,
  ) {
    this.address = formatEndpoint(endpoint);
    this.channel = session.openChannel(endpoint, CONNECTIONS);
  }

  async ask(
    path: string,
    { accept = "application/json, */*", post, anonymously, timeoutMs = READ_TIMEOUT_MS }: DirectRequest = {},
  ): Promise<DirectResponse> {
    const identity = await this.session.identity();
    const response = await this.channel.send((anonymously && identity.anonymous) || identity, {
      path,
      method: post ? "POST" : "GET",
      headers: { accept, ...(post && { "content-type": "application/json" }) },
      body: post && Buffer.from(JSON.stringify(post)),
      signal: AbortSignal.timeout(timeoutMs),
    });
    const { statusCode: status = 0, headers } = response;
    return {
      status,
      etag: headers.etag,
      at: Date.parse(headers.date ?? ""),
      body: await readBody(response, MAX_BODY_BYTES),
    };
  }

  /** `permission` names what a 403 means is missing. */
  async read<T>(
    path: string,
    permission: string,
    parse: (answer: DirectResponse) => T,
    ask?: DirectRequest,
  ): Promise<Reading<T>> {
    try {
      const answer = await this.ask(path, ask);
      if (answer.status < 300) return { value: parse(answer) };
      const causes: Record<number, string> = {
        401: "it rejects these credentials",
        403: `it needs the permission to ${permission}`,
      };
      return { unknown: causes[answer.status] ?? `${path.split("?")[0]} answered ${answer.status}` };
    } catch (error) {
      return { unknown: `${path.split("?")[0]} failed: ${messageOf(error)}` };
    }
  }

  readJson<T>(path: string, permission: string, ask?: DirectRequest): Promise<Reading<T>> {
    return this.read(path, permission, ({ body }) => JSON.parse(body) as T, ask);
  }

  /** A handshake that verifies nothing and sends nothing, so that a wrong certificate can be described too. */
  async certificate(): Promise<Certificate> {
    const socket = connect({ ...this.endpoint, rejectUnauthorized: false }).on("error", () => {});
    try {
      await once(socket, "secureConnect", { signal: AbortSignal.timeout(HANDSHAKE_TIMEOUT_MS) });
      const {
        fingerprint256,
        issuer,
        validTo,
        subjectAltName = "",
      } = new X509Certificate(socket.getPeerCertificate().raw);
      const names = Array.from(
        subjectAltName.matchAll(/(?:^|, )(?:DNS|IP Address):([\w.:*-]+)/g),
        ([, name = ""]) => canonicalIp(name) ?? name,
      );
      return {
        fingerprint: fingerprint256,
        issuer: issuer.replaceAll("\n", ","),
        notAfter: new Date(validTo).toISOString(),
        names,
      };
    } finally {
      socket.destroy();
    }
  }

  close(): void {
    this.channel.disconnect();
  }
}
