import type { Channel, ChannelOptions } from "../api/channel.js";
import type { Replica } from "./health/replica.js";
import type { ApiserverPool } from "./pool.js";

/** One channel to each replica of a pool. An ejection ends its connections, and they go when the replica does. */
export class ReplicaChannels {
  private readonly channels = new Map<Replica, Channel>();

  constructor(
    private readonly pool: ApiserverPool,
    private readonly options: Pick<ChannelOptions, "maxIdleConnections" | "isBackground">,
  ) {
    // Each call that meets a 401 goes on to another replica by itself.
    pool.picker.on("reset", (replica, cause) => cause === "failure" && this.channels.get(replica)?.disconnect());
    pool.picker.on("removed", (replica) => {
      this.channels.get(replica)?.retire();
      this.channels.delete(replica);
    });
  }

  channelFor(replica: Replica): Channel {
    const channel = this.channels.get(replica) ?? this.pool.openChannel(replica.endpoint, this.options);
    this.channels.set(replica, channel);
    return channel;
  }

  close(): void {
    for (const channel of this.channels.values()) channel.disconnect();
  }
}
