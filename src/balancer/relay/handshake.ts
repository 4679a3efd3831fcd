// Follows the headers of a connection's first TLS records, to tell whether its handshake failed.

const RECORD = { changeCipherSpec: 20, alert: 21, handshake: 22, encrypted: 23 };
const HEADER_BYTES = 5;
const CLIENT_HELLO = 1;
/** TLS 1.3 encrypts an alert into a record of this size. Any other record is longer, and a plain alert is shorter. */
const ENCRYPTED_ALERT_BYTES = 24;

export class Handshake {
  /** The client's second flight is what it sends once it has accepted the server's certificate. */
  private stage: "hello" | "second flight" | "over" = "hello";
  /** `start` holds the first bytes of the client's next record: its header, and one byte more. */
  private readonly start: number[] = [];
  private bytesToSkip = 0;
  private hasSentHello = false;
  private isAnswered = false;
  private bytesAfterSecondFlight = 0;

  /** The handshake has succeeded, or this is not TLS. */
  get isOver(): boolean {
    return this.stage === "over";
  }

  /** Whether it has failed, if that side ends the connection now. */
  failsIfEndedBy(side: "client" | "server"): boolean {
    if (!this.hasSentHello || !this.isAnswered) return false;
    return this.stage === "hello" || (this.stage === "second flight" && side === "server");
  }

  clientSent(chunk: Uint8Array): void {
    let at = this.bytesToSkip;
    while (at < chunk.length && this.stage === "hello") {
      this.start.push(chunk[at++] ?? 0);
      if (this.start.length > HEADER_BYTES) at += this.noteRecord(Buffer.from(this.start.splice(0)));
    }
    this.bytesToSkip = at - chunk.length;
  }

  serverSent(bytes: number): void {
    this.isAnswered = true;
    if (this.stage !== "second flight") return;
    this.bytesAfterSecondFlight += bytes;
    if (this.bytesAfterSecondFlight > ENCRYPTED_ALERT_BYTES) this.stage = "over";
  }

  /** Returns how many of the record's bytes are still to come. */
  private noteRecord(start: Buffer): number {
    const type = start[0];
    const size = HEADER_BYTES + start.readUInt16BE(3);
    const isAlert = type === RECORD.alert || (type === RECORD.encrypted && size === ENCRYPTED_ALERT_BYTES);
    // A server may ask for a second ClientHello.
    if (type === RECORD.handshake && start[HEADER_BYTES] === CLIENT_HELLO) this.hasSentHello = true;
    else if (!this.hasSentHello) this.stage = "over";
    else if (!isAlert && type !== RECORD.changeCipherSpec) this.stage = "second flight";
    return Math.max(0, size - start.length);
  }
}
