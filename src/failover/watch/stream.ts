// Reads the events of one watch request.
import type { WatchEvent } from "../../api/calls.js";
import type { Status } from "../../api/errors.js";
import type { Replica } from "../../apiservers/health/replica.js";
import type { Cancel } from "../../base/time/clock.js";
import type { ApiResponse } from "../call.js";
import type { FailoverClient } from "../client.js";

/** etcd stores objects of at most a few megabytes, so a longer line is not an event. */
const MAX_LINE_CHARS = 64 * 1024 * 1024;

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
  ) {
    this.replica = replica;
    this.response = response.setEncoding("utf8").on("error", () => {});
    this.release = client.holdForWatch(replica);
    client.picker.on("order", this.leaveIfBetterElsewhere);
    signal.addEventListener("abort", this.leave);
  }

  /** While the consumer is busy nothing is read, which holds the server back. `onPiece` hears that a long event is still arriving. */
  async *events(onPiece?: () => void): AsyncGenerator<WireEvent<T>, void> {
    const chunks = this.response[Symbol.asyncIterator]() as AsyncIterator<string, undefined>;
    for (let partial = ""; partial.length <= MAX_LINE_CHARS;) {
      this.signal.throwIfAborted();
      const { value: chunk } = await chunks.next().catch(() => ({ value: undefined }));
      if (chunk === undefined) return;
      this.replica.timesHeard++;

      const lines = chunk.split("\n");
      if (lines.length === 1 && partial !== "") onPiece?.();
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) {
        this.signal.throwIfAborted();
        if (line !== "") yield JSON.parse(line) as WireEvent<T>;
      }
    }
    throw new RangeError(
      `a watch event from ${this.replica.address} is over the limit of ${MAX_LINE_CHARS} characters`,
    );
  }

  close(): void {
    this.signal.removeEventListener("abort", this.leave);
    this.client.picker.off("order", this.leaveIfBetterElsewhere);
    this.release();
    this.leave();
  }
}
