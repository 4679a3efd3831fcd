const HANDSHAKE_RECORD = 22;
const CLIENT_HELLO = 1;
const ALPN_EXTENSION = 16;
/** The record's header, the message's header, the version and the random bytes. */
const SESSION_ID_OFFSET = 5 + 4 + 2 + 32;

/** Whether a connection's first bytes are a TLS ClientHello that offers HTTP/2. Anything unclear counts as no. */
export function offersHttp2(bytes: Buffer): boolean {
  if (bytes[0] !== HANDSHAKE_RECORD || bytes[5] !== CLIENT_HELLO) return false;
  try {
    const record = bytes.subarray(0, 5 + bytes.readUInt16BE(3));
    const [, afterSessionId] = takeVector(record.subarray(SESSION_ID_OFFSET), 1);
    const [, afterCiphers] = takeVector(afterSessionId, 2);
    const [, afterCompression] = takeVector(afterCiphers, 1);
    let [extensions] = takeVector(afterCompression, 2);
    while (extensions.readUInt16BE(0) !== ALPN_EXTENSION) [, extensions] = takeVector(extensions.subarray(2), 2);

    let [protocols] = takeVector(takeVector(extensions.subarray(2), 2)[0], 2);
    for (;;) {
      const [protocol, rest] = takeVector(protocols, 1);
      if (protocol.toString("latin1") === "h2") return true;
      protocols = rest;
    }
  } catch (error) {
    // Reading past the end is how a hello without "h2" finishes.
    if (error instanceof RangeError) return false;
    throw error;
  }
}

/** Splits off a field that starts with its own length. */
function takeVector(bytes: Buffer, lengthSize: 1 | 2): [field: Buffer, rest: Buffer] {
  const end = lengthSize + bytes.readUIntBE(0, lengthSize);
  return [bytes.subarray(lengthSize, end), bytes.subarray(end)];
}
