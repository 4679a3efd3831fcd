// Reads which CAs a replica accepts client certificates from. It names them when it asks for a certificate, and TLS 1.2 sends that in the
// clear. Node.js does not hand the list on, so this reads along.
import { once } from "node:events";
import { connect as connectTcp } from "node:net";
import { Duplex, PassThrough } from "node:stream";
import { connect } from "node:tls";
import type { Reading } from "../../api/reading.js";
import type { Endpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { withTimeout } from "../../base/signals.js";

const HANDSHAKE_RECORD = 22;
const CERTIFICATE_REQUEST = 13;
/** The bytes are the object identifier of a common name, in DER. */
const COMMON_NAME = Buffer.from([0x06, 0x03, 0x55, 0x04, 0x03]);

/** Reads the client CAs' names, one for each certificate, from a handshake that verifies nothing and sends no credentials. */
export async function readClientCas(endpoint: Endpoint, timeoutMs: number): Promise<Reading<string[]>> {
  const received: Buffer[] = [];
  const tcp = connectTcp(endpoint).on("data", (chunk) => received.push(chunk));
  const socket = Duplex.from({ readable: tcp.pipe(new PassThrough()), writable: tcp }).on("error", () => {});
  const tls = connect({ socket, maxVersion: "TLSv1.2", rejectUnauthorized: false }).on("error", () => {});
  try {
    await withTimeout(timeoutMs, (signal) => once(tls, "secureConnect", { signal }));
    return { value: namesIn(Buffer.concat(received)) };
  } catch (error) {
    return { unknown: `its client CAs show only in a handshake of TLS 1.2, which failed: ${messageOf(error)}` };
  } finally {
    for (const each of [tls, tcp]) each.destroy();
  }
}

function namesIn(received: Buffer): string[] {
  const records = split(received, 3, 2);
  const handshake = records.filter(({ type }) => type === HANDSHAKE_RECORD);
  const messages = split(Buffer.concat(handshake.map(({ body }) => body)), 1, 3);
  const request = messages.find(({ type }) => type === CERTIFICATE_REQUEST)?.body;
  if (!request) return [];
  // The certificate types come first, and then the signature algorithms.
  const [, authorities] = split(request.subarray(1 + request.readUInt8(0)), 0, 2);
  return split(authorities?.body ?? Buffer.alloc(0), 0, 2).map(({ body }) => commonNameOf(body));
}

/** Splits items that each have a header of `skipped` bytes, a length of `lengthBytes`, and a body. */
function split(bytes: Buffer, skipped: number, lengthBytes: number): { type: number; body: Buffer }[] {
  const items = [];
  for (let at = 0; at + skipped + lengthBytes <= bytes.length;) {
    const start = at + skipped + lengthBytes;
    const end = start + bytes.readUIntBE(at + skipped, lengthBytes);
    items.push({ type: bytes.readUInt8(at), body: bytes.subarray(start, end) });
    at = end;
  }
  return items;
}

function commonNameOf(subject: Buffer): string {
  const at = subject.indexOf(COMMON_NAME);
  if (at < 0) return "a CA with no common name";
  const [name] = split(subject.subarray(at + COMMON_NAME.length), 1, 1);
  return `CN=${name?.body.toString().replace(/\p{C}/gu, "?")}`;
}
