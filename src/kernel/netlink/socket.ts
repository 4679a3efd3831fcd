// A netlink socket. The kernel does a request's work inside the write, and a dump's inside each read, so those run on
// Node's thread pool: a large transaction, ours or one that we queue behind, never stops the event loop.
import { close, closeSync, read, readSync, write } from "node:fs";
import { getSystemErrorName, promisify } from "node:util";
import { codeOf } from "../../base/errors.js";
import { KernelError, NetlinkError } from "../errors.js";
import { Attributes } from "./attributes.js";
import { aligned, hostU32, IS_LITTLE_ENDIAN, viewOf } from "./bytes.js";
import { MESSAGE_HEADER_BYTES, type MessageWriter } from "./message-writer.js";
import { attachFilter, openNetlink, setSocketOption, SOL_SOCKET } from "./syscalls.js";

const PROTOCOLS = {
  route: { number: 0, module: undefined },
  sock_diag: { number: 4, module: "inet_diag" },
  netfilter: { number: 12, module: "nfnetlink" },
};
export type NetlinkProtocol = keyof typeof PROTOCOLS;

const SOL_NETLINK = 270;
const BUFFER_OPTIONS = { send: { usual: 7, forced: 32 }, receive: { usual: 8, forced: 33 } };
const NETLINK_OPTIONS = { ADD_MEMBERSHIP: 1, CAP_ACK: 10, EXT_ACK: 11 };
const NLMSG = { ERROR: 2, DONE: 3 };
const NLM_F_DUMP_INTR = 0x10;
const NLMSGERR_ATTR_MSG = 1;
const PORT_ID_OFFSET = 12;
/** The numbers are instructions of classic BPF. A filter returns how many bytes to keep. */
const BPF = { LOAD_WORD: 0x20, JUMP_IF_EQUAL: 0x15, RETURN: 0x06 };
const WHOLE_MESSAGE = 0xffffffff;
/** The kernel fills at most 32 kB of a dump for each read, unless one message alone is larger. */
const READ_BYTES = 128 * 1024;
/** A send of up to this size fits the smallest usual net.core.wmem_default. */
const SMALL_SEND_BYTES = 64 * 1024;

const [readAsync, writeAsync] = [promisify(read), promisify(write)];

/** A message points into the socket's buffer, so a handler must copy what it keeps. */
export interface NetlinkMessage {
  readonly type: number;
  readonly flags: number;
  /** A reply has the position of its request in the MessageWriter. */
  readonly sequence: number;
  /** A notification has the port of the socket that caused it. */
  readonly portId: number;
  /** The payload is the protocol's own header, and then the attributes. */
  readonly payload: Buffer;
}

export type MessageHandler = (message: NetlinkMessage) => void;

export class NetlinkSocket {
  /** The port stays the same for as long as this object lives, since a monitor knows our changes by it. */
  portId = 0;
  private fd: number | undefined;
  private readonly buffer = Buffer.allocUnsafeSlow(READ_BYTES);
  private sendBufferBytes = SMALL_SEND_BYTES;
  private queue: Promise<unknown> = Promise.resolve();

  constructor(private readonly protocol: NetlinkProtocol) {
    this.open();
  }

  /** Sends all the messages at once, and resolves to the errors among the replies. */
  request(messages: MessageWriter, onReply: MessageHandler = () => {}): Promise<NetlinkError[]> {
    return this.inTurn(async () => {
      await this.send(messages);
      const errors: NetlinkError[] = [];
      const isWhole = this.readWaiting((message) => {
        if (message.type !== NLMSG.ERROR) return onReply(message);
        const error = errorIn(message);
        if (error) errors.push(error);
      });
      return isWhole ? errors : [...errors, new NetlinkError("ENOBUFS")];
    });
  }

  /**
   * Sends one message with NLM_F.DUMP, and rejects with a NetlinkError if it is refused. It resolves to false if the kernel's
   * objects changed meanwhile, so that some may have been missed. The next read waits for `afterRead`, which must not reject.
   */
  dump(message: MessageWriter, onItem: MessageHandler, afterRead?: () => Promise<void>): Promise<boolean> {
    return this.inTurn(async () => {
      await this.send(message);
      let [isDone, isConsistent] = [false, true];
      let failure: unknown;
      // A dump is read to its end even after a handler has thrown, or its rest would answer the next request.
      const take = (item: NetlinkMessage): void => {
        isConsistent &&= !(item.flags & NLM_F_DUMP_INTR);
        isDone = item.type === NLMSG.DONE || item.type === NLMSG.ERROR;
        try {
          if (isDone) failure ??= errorIn(item);
          else if (!failure) onItem(item);
        } catch (error) {
          failure = error;
        }
      };
      do {
        const { bytesRead } = await readAsync(this.open(), this.buffer, 0, READ_BYTES, null).catch((error: unknown) =>
          this.abandon(error),
        );
        this.forEachMessage(bytesRead, take);
        await afterRead?.();
      } while (!isDone);
      if (failure) throw failure;
      return isConsistent;
    });
  }

  /** Notifications then wait for `readWaiting`, in a buffer of about `bufferBytes`, unless `ignoredPortId` caused them. */
  subscribe(group: number, bufferBytes: number, ignoredPortId: number): void {
    try {
      // The kernel drops them, since our own large writes would otherwise overflow the buffer.
      attachFilter(this.open(), [
        { code: BPF.LOAD_WORD, k: PORT_ID_OFFSET },
        { code: BPF.JUMP_IF_EQUAL, k: hostU32(ignoredPortId).readUInt32BE(), skipIfFalse: 1 },
        { code: BPF.RETURN, k: 0 },
        { code: BPF.RETURN, k: WHOLE_MESSAGE },
      ]);
      setSocketOption(this.open(), SOL_NETLINK, NETLINK_OPTIONS.ADD_MEMBERSHIP, group);
      this.enlargeBuffer("receive", bufferBytes);
    } catch (error) {
      rethrow(error);
    }
  }

  /** Hands over each message that is waiting. It returns false if the kernel dropped some, for want of room. */
  readWaiting(onMessage: MessageHandler): boolean {
    for (let isWhole = true; ;) {
      let size = 0;
      try {
        size = readSync(this.open(), this.buffer);
      } catch (error) {
        if (codeOf(error) === "EAGAIN") return isWhole;
        if (codeOf(error) !== "ENOBUFS") rethrow(error);
        isWhole = false;
      }
      this.forEachMessage(size, onMessage);
    }
  }

  /** Closing a netfilter socket waits for any nftables transaction in progress, so nobody waits for it. */
  close(): void {
    void this.inTurn(async () => this.fd !== undefined && close(this.fd, () => {}));
  }

  private open(): number {
    if (this.fd !== undefined) return this.fd;
    const { number, module } = PROTOCOLS[this.protocol];
    try {
      ({ fd: this.fd, portId: this.portId } = openNetlink(number, this.portId));
    } catch (error) {
      if (error instanceof KernelError) throw error;
      throw new NetlinkError(codeOf(error) ?? "EIO").about(`open a ${this.protocol} netlink socket`, { module });
    }
    // An error then gives the kernel's own words, and does not echo the whole request.
    for (const option of [NETLINK_OPTIONS.CAP_ACK, NETLINK_OPTIONS.EXT_ACK])
      setSocketOption(this.fd, SOL_NETLINK, option, 1);
    this.sendBufferBytes = SMALL_SEND_BYTES;
    return this.fd;
  }

  /** The rest of a dump that has failed would answer the next request, so that one gets a new socket. */
  private abandon(error: unknown): never {
    if (this.fd !== undefined) closeSync(this.fd);
    this.fd = undefined;
    rethrow(error);
  }

  private async send({ bytes }: MessageWriter): Promise<void> {
    const fd = this.open();
    if (bytes.length > this.sendBufferBytes) this.enlargeBuffer("send", bytes.length);
    await writeAsync(fd, bytes).catch(rethrow);
    // Only a send that fits shows that the buffer has grown. After one that does not, the operator may raise the limit.
    this.sendBufferBytes = Math.max(this.sendBufferBytes, bytes.length);
  }

  private enlargeBuffer(which: keyof typeof BUFFER_OPTIONS, bytes: number): void {
    const { usual, forced } = BUFFER_OPTIONS[which];
    try {
      setSocketOption(this.open(), SOL_SOCKET, forced, bytes);
    } catch {
      // In a user namespace, only net.core.wmem_max or rmem_max can be had. A send that needs more fails with EMSGSIZE.
      setSocketOption(this.open(), SOL_SOCKET, usual, bytes);
    }
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.queue.then(work);
    this.queue = result.catch(() => {});
    return result;
  }

  private forEachMessage(size: number, onMessage: MessageHandler): void {
    const view = viewOf(this.buffer);
    for (let at = 0, length = 0; at + MESSAGE_HEADER_BYTES <= size; at += aligned(length)) {
      length = view.getUint32(at, IS_LITTLE_ENDIAN);
      onMessage({
        type: view.getUint16(at + 4, IS_LITTLE_ENDIAN),
        flags: view.getUint16(at + 6, IS_LITTLE_ENDIAN),
        sequence: view.getUint32(at + 8, IS_LITTLE_ENDIAN),
        portId: view.getUint32(at + PORT_ID_OFFSET, IS_LITTLE_ENDIAN),
        payload: this.buffer.subarray(at + MESSAGE_HEADER_BYTES, at + length),
      });
    }
  }
}

export async function withNetlink<T>(
  protocol: NetlinkProtocol,
  work: (socket: NetlinkSocket) => Promise<T>,
): Promise<T> {
  const socket = new NetlinkSocket(protocol);
  try {
    return await work(socket);
  } finally {
    socket.close();
  }
}

/** NLMSG_ERROR and NLMSG_DONE both start with an errno, which is 0 for success. */
function errorIn({ type, payload, sequence }: NetlinkMessage): NetlinkError | undefined {
  const errno = payload.length < 4 ? 0 : viewOf(payload).getInt32(0, IS_LITTLE_ENDIAN);
  if (errno >= 0) return undefined;
  const extras = new Attributes(payload, type === NLMSG.ERROR ? 4 + MESSAGE_HEADER_BYTES : 4);
  return new NetlinkError(getSystemErrorName(errno), sequence, extras.string(NLMSGERR_ATTR_MSG));
}

function rethrow(error: unknown): never {
  throw new NetlinkError(codeOf(error) ?? "EIO");
}
