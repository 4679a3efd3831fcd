// Who gets the last free connections of a port. Nobody is refused while there are plenty, and no open connection is ended for another.
import type { Socket } from "node:net";
import type { Cancel } from "../../base/time/clock.js";

/** A kubelet has one connection, and a few while it changes its certificate. A small limit gives up no more than this share. */
const KUBELET_RESERVE = { connections: 20, maxShare: 0.1 };
/** One address alone can take nine tenths of the limit, and the next nine tenths of what that leaves. */
const HELD_PER_FREE_CONNECTION = 9;

export interface Admission {
  /** `free` is at least 1. The answer completes "new connections are being refused:". */
  whyRefused(client: Socket, free: number, limit: number): string | undefined;
  /** The result is called when that connection has closed. */
  admitted?(client: Socket): Cancel;
}

export function keepingRoomForKubelet(mayBeKubelet: (client: Socket) => boolean): Admission {
  return {
    whyRefused(client, free, limit) {
      const reserve = Math.min(KUBELET_RESERVE.connections, Math.floor(limit * KUBELET_RESERVE.maxShare));
      return free > reserve || mayBeKubelet(client) ? undefined : `the last ${reserve} are kept for the kubelet`;
    },
  };
}

/** The more connections an address holds, the sooner it is refused. One that holds none gets even the last. */
export class GreediestFirst implements Admission {
  private readonly held = new Map<string, number>();

  whyRefused({ remoteAddress = "" }: Pick<Socket, "remoteAddress">, free: number): string | undefined {
    const held = this.held.get(remoteAddress) ?? 0;
    return held < HELD_PER_FREE_CONNECTION * free
      ? undefined
      : `${remoteAddress} has ${held}, and the rest are kept for other clients`;
  }

  admitted({ remoteAddress = "" }: Pick<Socket, "remoteAddress">): Cancel {
    this.add(remoteAddress, 1);
    return () => this.add(remoteAddress, -1);
  }

  private add(address: string, change: number): void {
    const held = (this.held.get(address) ?? 0) + change;
    if (held > 0) this.held.set(address, held);
    else this.held.delete(address);
  }
}
