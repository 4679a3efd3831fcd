// Tells systemd that a daemon is ready, and that it still runs. See sd_notify(3).
import { ConfigError, messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import { sendUnixDatagram } from "../netlink/syscalls.js";

/** systemd suggests half of WatchdogSec. Sending far more often leaves a starved daemon nearly all of it. */
const KEEP_ALIVE_MS = SECOND;

/** Does nothing unless systemd waits for the notification, as under Type=notify. */
export function notifyReady(onFailure: (message: string | undefined) => void): void {
  const { NOTIFY_SOCKET: socket, WATCHDOG_USEC: watchdogMicroseconds } = process.env;
  if (!socket) return;
  // A credential plugin must not speak for the daemon.
  delete process.env.NOTIFY_SOCKET;
  try {
    sendUnixDatagram(socket, "READY=1");
  } catch (error) {
    throw new ConfigError(
      `cannot notify systemd: ${messageOf(error)}. To do without, set Type=exec and WatchdogSec=0 in a drop-in`,
    );
  }
  if (!watchdogMicroseconds) return;

  const keepAlive = (): void => {
    try {
      sendUnixDatagram(socket, "WATCHDOG=1");
      onFailure(undefined);
    } catch (error) {
      onFailure(`cannot notify systemd's watchdog, which will restart this daemon if that lasts: ${messageOf(error)}`);
    }
  };
  setInterval(keepAlive, Math.min(KEEP_ALIVE_MS, Number(watchdogMicroseconds) / 2000)).unref();
}
