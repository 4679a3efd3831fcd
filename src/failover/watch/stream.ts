// Reads the events of one watch request.
import { StringDecoder } from "node:string_decoder";
import type { WatchEvent } from "../../api/calls.js";
import type { Status } from "../../api/errors.js";
import { isProtobuf, ProtobufEventParser } from "../../api/protobuf/envelope.js";
import type { Message } from "../../api/protobuf/fields.js";
import type { Replica } from "../../apiservers/health/replica.js";
import type { Cancel } from "../../base/time/clock.js";
import type { ApiResponse } from "../call.js";
import type { FailoverClient } from "../client.js";

/** etcd stores objects of at most a few megabytes, so anything longer is not an event. */
const MAX_EVENT_SIZE = 64 * 1024 * 1024;

export type WireEvent<T> =
  | WatchEvent<T>
  | { readonly type: "BOOKMARK"; readonly object: T }
  | { readonly type: "ERROR"; readonly object: Status };

/** A stream just ends if its connection breaks, its signal aborts, or its watch should move to another replica. */
export class WatchStream<T> {
  readonly replica: Replica;
  private readonly response: ApiResponse["response"];
  private readonly release: Cancel;
  readonly leave = (): void => void this.response.destroy();
  private readonly leaveIfBetterElsewhere = (): void => {
    if (this.client.shouldMoveWatch(this.replica)) this.leave();
  };

  constructor(
    private readonly client: FailoverClient,
    { replica, response }: Pick<ApiResponse, "replica" | "response">,
    private readonly signal: AbortSignal,
    private readonly protobuf?: Message,
  ) {
    this.replica = replica;
    this.response = response.on("error", () => {});
    this.release = client.holdForWatch(replica);
    client.picker.on("order", this.leaveIfBetterElsewhere);
    signal.addEventListener("abort", this.leave);
  }

  /** While the consumer is busy nothing is read, which holds the server back. `onPiece` hears that a long event is still arriving. */
  async *events(onPiece?: () => void): AsyncGenerator<WireEvent<T>, void> {
    const { response, protobuf } = this;
    const parser = protobuf && isProtobuf(response.headers) ? new ProtobufEventParser(protobuf) : new JsonEventParser();
    const chunks = response[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
    while (parser.pendingSize <= MAX_EVENT_SIZE) {
      this.signal.throwIfAborted();
      const { value: chunk } = await chunks.next().catch(() => ({ value: undefined }));
      if (chunk === undefined) return;
      this.replica.timesHeard++;

      let isMidEvent = parser.pendingSize > 0;
      for (const event of parser.push(chunk)) {
        this.signal.throwIfAborted();
        isMidEvent = false;
        yield event as WireEvent<T>;
      }
      if (isMidEvent) onPiece?.();
    }
    throw new RangeError(`a watch event from ${this.replica.address} is over the limit of ${MAX_EVENT_SIZE} bytes`);
  }

  close(): void {
    this.signal.removeEventListener("abort", this.leave);
    this.client.picker.off("order", this.leaveIfBetterElsewhere);
    this.release();
    this.leave();
  }
}

/** Each event is one line. */
class JsonEventParser {
  private readonly decoder = new StringDecoder();
  private partial = "";

  get pendingSize(): number {
    return this.partial.length;
  }

  *push(chunk: Buffer): Generator<unknown> {
    const lines = this.decoder.write(chunk).split("\n");
    lines[0] = this.partial + lines[0];
    this.partial = lines.pop() ?? "";
    for (const line of lines) if (line !== "") yield JSON.parse(line);
  }
}
