// `cluster-ip-process.ts IP HOST` serves a ClusterIP on a real kernel, with plain TCP servers on HOST in place of apiservers.
// Each line of input names the port that is healthy, and perhaps one to eject. Each line of output is a line of the log.
import { EventEmitter } from "node:events";
import { createInterface } from "node:readline";
import { ClusterIp } from "../../src/balancer/cluster-ip/cluster-ip.js";
import { formatEndpoint } from "../../src/base/address.js";
import { Problems } from "../../src/daemon/problems.js";

const [ip, host] = process.argv.slice(2) as [string, string];
const print = (fields: object, message: string): void => console.log(JSON.stringify({ ...fields, message }));
const log = { info: print, warn: print } as never;

function replicaAt(port: number) {
  const address = formatEndpoint({ host, port });
  return {
    endpoint: { host, port },
    address,
    name: address,
    state: "healthy",
    hold: () => () => {},
    slowAfterMs: Infinity,
    noteRequest: () => {},
  };
}

const picker = Object.assign(new EventEmitter(), {
  order: [] as ReturnType<typeof replicaAt>[],
  usable: [] as ReturnType<typeof replicaAt>[],
  get: (wanted: string) => picker.order.find(({ address }) => address === wanted),
});
const pool = Object.assign(new EventEmitter(), { picker });
await new ClusterIp(pool as never, { setting: ip, leaseMs: 60_000, log, problems: new Problems(log) }).start();

for await (const line of createInterface(process.stdin)) {
  const { healthy, ejected = [] } = JSON.parse(line) as { healthy: number; ejected?: number[] };
  picker.order = picker.usable = [replicaAt(healthy)];
  picker.emit("order");
  for (const port of ejected) picker.emit("reset", replicaAt(port));
}
