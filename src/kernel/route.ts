import { createSocket } from "node:dgram";
import { once } from "node:events";
import { isIPv6 } from "node:net";
import type { Endpoint } from "../base/address.js";
import { isLocalShortage } from "../base/errors.js";

/** Connecting a UDP socket asks the routing table, and sends nothing. */
export async function hasRoute({ host, port }: Endpoint): Promise<boolean> {
  const socket = createSocket(isIPv6(host) ? "udp6" : "udp4");
  try {
    socket.connect(port, host);
    await once(socket, "connect");
    return true;
  } catch (error) {
    return isLocalShortage(error);
  } finally {
    socket.close();
  }
}
