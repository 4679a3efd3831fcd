import { unopenedPorts } from "../../daemon/port.js";
import { listListeningSockets } from "../../kernel/sockets.js";
import { type Check, failed, ok } from "../check.js";

/** The proxy waits for kube-proxy to release its ports, and systemd holds the balancer's port for it. */
const EXPECTED_HOLDERS = ["kube-proxy", "systemd"];

export const portsCheck: Check = {
  id: "ports",
  async run({ listeners, balancer, proxy }) {
    const sockets = await listListeningSockets();
    // A running daemon holds its own ports, and its status names any that it could not open.
    const unopened = unopenedPorts([...(balancer?.problems ?? []), ...(proxy?.problems ?? [])]);
    const needed = [...(balancer ? [] : listeners.balancer), ...(proxy ? [] : listeners.proxy)].map(({ port }) => port);
    const conflicts = [...new Set([...needed, ...unopened])].flatMap((port) => {
      const socket = sockets.find((each) => each.port === port);
      const holder = socket && (socket.programs[0] ?? "another program");
      // A daemon that is starting or hangs has its ports, and gives no status.
      if (holder === "kubemoor" && !unopened.includes(port)) return [];
      return holder && !EXPECTED_HOLDERS.includes(holder) ? [`TCP port ${port} is held by ${holder}`] : [];
    });
    return conflicts.length > 0
      ? failed(conflicts.join(", "), "Stop that program, or give kubemoor other ports.")
      : ok("no unrelated program holds a port that the balancer or the proxy needs");
  },
};
