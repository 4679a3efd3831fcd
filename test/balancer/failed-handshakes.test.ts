// Real clients and a real apiserver, through the relay's own connection, to see which handshakes it reports as failed.
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { connect } from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { waitFor } from "../../lab/wait.js";
import type { Replica } from "../../src/apiservers/health/replica.js";
import { Connection } from "../../src/balancer/relay/connection.js";
import { useCluster } from "../support/lab.js";

const lab = useCluster({ replicas: 1 });

/** Resolves to the number of reports, once the client's connections have closed. */
async function reportsOf(client: (port: number) => Promise<unknown>) {
  let [reports, open] = [0, 0];
  const nothing = () => {};
  const replica = {
    endpoint: { host: lab.cluster.replicas[0]!.ip, port: 6443 },
    slowAfterMs: 10_000,
    hold: () => nothing,
    recheck: nothing,
    noteRequest: nothing,
    reportFailedHandshake: () => reports++,
  } as unknown as Replica;
  const owner = {
    replicas: () => [replica],
    bytes: { toReplicas: 0, toClients: 0 },
    failed: nothing,
    timedOut: nothing,
    serverClosed: nothing,
    closed: () => open--,
  };
  const server = createServer({ allowHalfOpen: true, pauseOnConnect: true }, (socket) => {
    open++;
    new Connection(socket, owner);
  });
  onTestFinished(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  await client((server.address() as AddressInfo).port);
  await waitFor("the connections to close", () => open === 0);
  return reports;
}

const kubectl =
  (exitCode: number, ...flags: string[]) =>
  async (port: number) => {
    const kubeconfig = lab.cluster.kubeconfigThrough(`127.0.0.1:${port}`);
    const run = lab.hub.spawn(["kubectl", "--kubeconfig", kubeconfig, ...flags, "get", "--raw", "/version"]);
    expect(await run.exited, run.stderr).toBe(exitCode);
  };

test("kubectl that rejects the certificate is reported, and one that succeeds is not", async () => {
  expect(await reportsOf(kubectl(1, "--tls-server-name=wrong"))).toBe(1);
  for (let run = 0; run < 5; run++) expect(await reportsOf(kubectl(0))).toBe(0);
});

test.each(["1.2", "1.3"])("OpenSSL that rejects the certificate is reported, in TLS %s", async (version) => {
  const flags = [`-tls${version.replace(".", "_")}`, "-verify_return_error"];
  const client = (port: number) =>
    lab.hub.spawn(["openssl", "s_client", "-connect", `127.0.0.1:${port}`, ...flags], { input: "" }).exited;
  expect(await reportsOf(client)).toBe(1);
});

test.each(["TLSv1.2", "TLSv1.3"] as const)(
  "a client that leaves after a good handshake is not, in %s",
  async (maxVersion) => {
    const client = async (port: number) => {
      const socket = connect({ port, host: "127.0.0.1", ca: lab.cluster.pki.ca, servername: "kubernetes", maxVersion });
      await once(socket, "secureConnect");
      await once(socket.end().resume(), "close");
    };
    expect(await reportsOf(client)).toBe(0);
  },
);
