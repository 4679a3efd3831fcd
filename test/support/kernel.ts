// Calls src/kernel on a lab host, for tests that need a kernel but no cluster.
import { afterAll, beforeAll, onTestFinished } from "vitest";
import type { Host } from "../../lab/network/host.js";
import { Network } from "../../lab/network/network.js";
import type * as conntrack from "../../src/kernel/conntrack.js";
import type * as links from "../../src/kernel/links.js";
import { NftablesClient } from "../../src/kernel/nftables/client.js";
import type * as sockets from "../../src/kernel/sockets.js";
import { inNetworkNamespace } from "./network-namespace.js";

type Kernel = typeof conntrack & typeof links & typeof sockets;

/** A command that starts with this runs as root with no capabilities. */
export const WITHOUT_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];

/** A command that starts with this finds no program: it has no PATH, and /usr/sbin is empty. */
export const WITHOUT_PROGRAMS = [
  "unshare",
  "--mount",
  "sh",
  "-c",
  'mount -t tmpfs empty /usr/sbin && PATH=/none exec "$@"',
  "sh",
];

/** Gives a client whose socket is in the host's network namespace, until the test ends. */
export async function nftablesOn(host: Host) {
  const client = new NftablesClient();
  onTestFinished(() => client.close());
  await inNetworkNamespace(`/proc/${host.netns}/ns/net`, () => client.listTables());
  return client;
}

export function useNetwork() {
  let count = 0;
  const lab = {
    network: undefined as unknown as Network,
    /** The host is on the bridge, and its processes end with the test. */
    async host() {
      const host = await lab.network.addHost(`host${++count}`, 100 + count);
      onTestFinished(() => host.stopProcesses());
      return host;
    },
  };
  beforeAll(async () => void (lab.network = await Network.create()));
  afterAll(() => lab.network?.close());
  return lab;
}

/** `work` is sent as text to a process with no PATH, so it can use only its arguments. Its result comes back as JSON. */
export async function onHost<Input, Result>(
  host: Host,
  work: (kernel: Kernel, input: Input) => Promise<Result>,
  input?: Input,
  wrapper: readonly string[] = [],
): Promise<Result> {
  const modules = ["conntrack", "links", "sockets"].map((name) => `...(await import("./src/kernel/${name}.ts"))`);
  const script = `process.env.PATH = "";
    const result = await (${work})({ ${modules} }, JSON.parse(process.argv[1]));
    console.log(JSON.stringify({ result }));`;
  const node = [process.execPath, "--import=tsx", "--input-type=module", "--eval", script];
  return JSON.parse(await host.run([...wrapper, ...node, JSON.stringify(input ?? null)])).result;
}
