// Has the balancer close the virtual address's connections, before keepalived gives that address up.
import { HAND_OVER_SIGNAL } from "../balancer/settings.js";
import { BALANCER_STATUS, type VirtualAddressStatus } from "../balancer/status.js";
import type { Endpoint } from "../base/address.js";
import { foregroundClock, SECOND } from "../base/time/clock.js";
import { SERVICE_UNIT } from "../deploy/units.js";
import type { Host } from "../inspect/host.js";
import { waitUntil } from "./plan.js";

/** The balancer has closed every connection within 3 s. */
const CLOSED_TIMEOUT_MS = 3.5 * SECOND;
/** A client whose connection has been closed is waiting for the address to move. */
const POLL_MS = 20;

export async function handOverAddress(host: Host, admin: Endpoint | undefined): Promise<void> {
  const read = async (): Promise<VirtualAddressStatus | null | undefined> =>
    (await host.daemon(BALANCER_STATUS, admin)).status?.virtualAddress;
  if (!(await read())?.isHeld) return;
  await host.systemctl("kill", "--kill-who=main", `--signal=${HAND_OVER_SIGNAL}`, SERVICE_UNIT);
  const look = async (): Promise<string | undefined> => {
    const status = await read();
    return status?.isHeld && (!status.isLeaving || status.connections > 0)
      ? "the balancer still has connections on the virtual address"
      : undefined;
  };
  await waitUntil(look, CLOSED_TIMEOUT_MS, { clock: foregroundClock, waiting() {} }, POLL_MS);
}
