import type { Host } from "./host.js";

const FIRST_SOURCE_PORT = 10_000;

const SENDER = `
  import { createSocket } from "node:dgram";
  import { text } from "node:stream/consumers";
  const { hosts, port, flowsEach } = JSON.parse(await text(process.stdin));
  for (let flow = 0; flow < flowsEach; flow++) {
    const socket = createSocket(hosts[0].includes(":") ? "udp6" : "udp4").bind(${FIRST_SOURCE_PORT} + flow);
    for (const host of hosts) await new Promise((resolve) => socket.send("?", port, host, resolve));
    socket.close();
  }`;

/** Sends one datagram from each of `flowsEach` ports to each of `hosts`, so that every conntrack on the way tracks as many flows. */
export async function openUdpFlows(
  from: Host,
  hosts: readonly string[],
  port: number,
  flowsEach: number,
): Promise<void> {
  await from.run([process.execPath, "--input-type=module", "--eval", SENDER], {
    input: JSON.stringify({ hosts, port, flowsEach }),
  });
}
