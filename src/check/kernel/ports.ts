import { valueOf } from "../../api/reading.js";
import { unopenedPorts } from "../../daemon/port.js";
import type { ObservedNode } from "../../inspect/node/node.js";
import { type Check, type CheckResult, failed, ok } from "../check.js";

/** The proxy waits for kube-proxy to release its ports, and systemd holds the balancer's port for it. */
const EXPECTED_HOLDERS = ["kube-proxy", "systemd"];

export const portsCheck: Check = {
  id: "ports",
  run({ node }) {
    const { balancer, proxy } = node.settings;
    const needed = [
      ...(node.balancer.status ? [] : [...balancer.listen, balancer.adminListen]),
      ...(node.proxy.status ? [] : [proxy.proxyAdminListen, proxy.healthzBindAddress, proxy.metricsBindAddress]),
    ];
    // A running daemon holds its own ports, and its status names any that it could not open.
    const unopened = unopenedPorts([node.balancer, node.proxy].flatMap(({ status }) => status?.problems ?? []));
    return judgePorts(
      node,
      needed.flatMap((each) => each?.port ?? []),
      unopened,
    );
  },
};

export function judgePorts(node: ObservedNode, needed: readonly number[], unopened: readonly number[]): CheckResult {
  const conflicts = [...new Set([...needed, ...unopened])].flatMap((port) => {
    const socket = valueOf(node.sockets).find((each) => each.port === port);
    const holder = socket && (socket.programs[0] ?? "another program");
    // A daemon that is starting or hangs has its ports, and gives no status.
    if (holder === "kubemoor" && !unopened.includes(port)) return [];
    return holder && !EXPECTED_HOLDERS.includes(holder) ? [`TCP port ${port} is held by ${holder}`] : [];
  });
  return conflicts.length > 0
    ? failed(conflicts.join(", "), "Stop that program, or give kubemoor other ports.")
    : ok("no unrelated program holds a port that the balancer or the proxy needs");
}
