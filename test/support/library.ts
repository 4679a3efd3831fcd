import { onTestFinished } from "vitest";
import { waitFor } from "../../lab/wait.js";
import { connect, type ConnectOptions } from "../../src/client/index.js";
import { useCluster } from "./lab.js";

export const named = (name: string, data = {}) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data });

/** Starts a control plane for the suite. Each `open` gives a connection to it, and a namespace of its own. */
export function useLibrary() {
  const lab = useCluster();
  const replica = (index: number) => lab.cluster.replicas[index]!;
  const adminConf = (options = {}) => lab.cluster.kubeconfig({ server: replica(0).address, ...options });
  let namespaceCount = 0;

  async function open(options: ConnectOptions = {}) {
    const states = new Map<string, string>();
    const note = ({ address, state }) => void (state && states.set(address, state));
    const cluster = await connect({ kubeconfig: adminConf(), log: { info: note, warn: note }, ...options });
    onTestFinished(() => cluster.close());
    const healthy = (count: number) =>
      waitFor(
        `${count} healthy replicas`,
        () => [...states.values()].filter((state) => state === "healthy").length === count,
      );
    const inUse = async () =>
      lab.cluster.replicaAt(
        (await cluster.get<{ serverAddressByClientCIDRs }>("/api")).serverAddressByClientCIDRs[0].serverAddress,
      );
    const namespace = `test-${++namespaceCount}`;
    await replica(2).request("/api/v1/namespaces", "POST", { metadata: { name: namespace } });
    return { cluster, healthy, inUse, namespace, maps: `/api/v1/namespaces/${namespace}/configmaps` };
  }

  return { lab, replica, adminConf, open };
}

/** Collects a watch's events in the background, as "TYPE name". */
export function record(watch: AsyncIterable<{ type: string; object: { metadata?: { name?: string } } }>) {
  const events: string[] = [];
  const ended = (async () => {
    for await (const { type, object } of watch) events.push(`${type} ${object.metadata!.name}`);
  })();
  return {
    events,
    ended,
    reach: (count: number) => waitFor(`${count} events, of ${events}`, () => events.length >= count, 30_000),
  };
}
