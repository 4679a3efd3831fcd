import { connect, type OnReadOpts, type Socket } from "node:net";
import type { Replica } from "../../apiservers/health/replica.js";
import { isLocalShortage } from "../../base/errors.js";
import { type Cancel, SECOND } from "../../base/time/clock.js";

/** client-go gives a TLS handshake this long, so by then nobody is waiting. */
const DIAL_TIMEOUT_MS = 10 * SECOND;

export type DialResult =
  { readonly socket: Socket; readonly replica: Replica } | { readonly failure: "unreachable" | "local" };

/**
 * Connects to the first of `replicas` that answers. The next is tried as soon as one fails, or alongside it if it is
 * slow. `done` is called once, unless the dial is cancelled.
 */
export function dial(replicas: readonly Replica[], onread: OnReadOpts, done: (result: DialResult) => void): Cancel {
  const untried = [...replicas];
  const attempts = new Set<Socket>();
  const deadline = setTimeout(() => finish({ failure: "unreachable" }), DIAL_TIMEOUT_MS);
  let stagger: NodeJS.Timeout | undefined;

  function cancel(): void {
    clearTimeout(deadline);
    clearTimeout(stagger);
    for (const socket of attempts) socket.destroy();
    attempts.clear();
  }

  function finish(result: DialResult): void {
    cancel();
    done(result);
  }

  function tryNext(): void {
    clearTimeout(stagger);
    const replica = untried.shift();
    if (!replica) return attempts.size === 0 ? finish({ failure: "unreachable" }) : undefined;

    const startedAt = performance.now();
    const socket = connect({ ...replica.endpoint, allowHalfOpen: true, noDelay: true, onread });
    attempts.add(socket);
    socket.once("connect", () => {
      attempts.delete(socket);
      finish({ socket, replica });
    });
    socket.on("error", (error) => {
      if (!attempts.delete(socket)) return;
      if (isLocalShortage(error)) return finish({ failure: "local" });
      replica.recheck();
      tryNext();
    });
    stagger = setTimeout(() => {
      replica.reportSlow(startedAt);
      tryNext();
    }, replica.slowAfterMs);
  }

  tryNext();
  return cancel;
}
