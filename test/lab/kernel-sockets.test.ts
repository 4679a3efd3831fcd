// src/kernel/sockets.ts on real sockets, on a host and in its pods.
import { basename } from "node:path";
import { expect, test } from "vitest";
import { Agent } from "../../lab/network/agent.js";
import type { Host } from "../../lab/network/host.js";
import type { Endpoint } from "../../src/base/address.js";
import { onHost, useNetwork, WITHOUT_CAPABILITIES } from "../support/kernel.js";
import { PATIENTLY } from "../support/lab.js";

const lab = useNetwork();

/** Opens idle connections, and gives their local ends and the errors that their program has seen. */
async function connect(host: Host, server: Endpoint, count: number) {
  const script = `for (let each = 0; each < ${count}; each++) {
    const socket = net.connect(${JSON.stringify(server)}, () => console.log(socket.localAddress, socket.localPort));
    socket.on("error", ({ code }) => console.error(code)).resume();
  }`;
  const client = host.spawn([process.execPath, "--eval", script]);
  const linesOf = (text: string) => text.split("\n").slice(0, -1);
  await client.until("the connections", () => linesOf(client.stdout).length === count);
  const ends = linesOf(client.stdout).map((line) => {
    const [ip, port] = line.replace("::ffff:", "").split(" ");
    return { host: ip!, port: Number(port) };
  });
  return { ends, errors: () => linesOf(client.stderr) };
}

const destroy = (host: Host, server: Endpoint, clients: Endpoint[], inPods: boolean) =>
  onHost(host, (kernel, input) => kernel.destroySockets(input.server, input.clients, input.inPods), {
    server,
    clients,
    inPods,
  });

test.each([
  ["IPv4", "ipv4", ""],
  ["IPv6", "ipv6", ""],
  ["IPv4-mapped", "ipv4", "::ffff:"],
] as const)("only the named clients' sockets are destroyed, on the host and in pods: %s", async (_, family, prefix) => {
  const host = await lab.host();
  const pod = await lab.network.addPod(host);
  const server = { host: host[family], port: 8080 };
  await new Agent(host).serve([server.host], [8080, 8081]);
  const dialled = { ...server, host: prefix + server.host };
  const [onNode, inPod, spared, elsewhere] = await Promise.all([
    connect(host, dialled, 300),
    connect(pod, dialled, 2),
    connect(pod, dialled, 1),
    connect(host, { ...dialled, port: 8081 }, 1),
  ]);
  const clients = [...onNode.ends, ...inPod.ends, ...elsewhere.ends];

  expect(await destroy(host, server, clients, false)).toBe(300);
  await expect.poll(onNode.errors, PATIENTLY).toEqual(Array(300).fill("ECONNABORTED"));
  expect(inPod.errors()).toEqual([]);
  expect(await destroy(host, server, clients, true)).toBe(2);
  await expect.poll(inPod.errors, PATIENTLY).toEqual(["ECONNABORTED", "ECONNABORTED"]);
  expect([...spared.errors(), ...elsewhere.errors()]).toEqual([]);
  expect((await pod.run(["ss", "-Htn", "state", "established"])).trim().split("\n")).toHaveLength(1);
  await pod.stopProcesses();
});

test("listening sockets come with their programs, and one on a vanished client's port survives", async () => {
  const host = await lab.host();
  const agent = new Agent(host);
  await agent.serve([host.ipv4], [8080]);
  await agent.serve([host.ipv6], [8081]);
  await agent.hold({ host: host.ipv4, port: 8080 });
  expect(await destroy(host, { host: "10.96.0.1", port: 443 }, [{ host: host.ipv4, port: 8080 }], true)).toBe(0);

  // Some versions of Node name their main thread, and so the process.
  const program = /\(\("([^"]+)"/.exec(await host.run(["ss", "-Hltnp"]))?.[1] ?? basename(process.execPath);
  expect(await onHost(host, (kernel) => kernel.listListeningSockets())).toEqual([
    { port: 8080, programs: [program] },
    { port: 8081, programs: [program] },
  ]);
});

test("a refusal names the object, the errno and the capability", async () => {
  const host = await lab.host();
  const check = (wrapper: string[]) => onHost(host, (kernel) => kernel.checkPodAccess().catch(String), null, wrapper);
  expect(await check([])).toBeUndefined();
  expect(await check(WITHOUT_CAPABILITIES)).toMatch(/enter a network namespace: EPERM.*CAP_SYS_ADMIN/);

  const server = { host: host.ipv4, port: 8080 };
  await new Agent(host).serve([server.host], [server.port]);
  const { ends } = await connect(host, server, 1);
  expect(
    await onHost(
      host,
      (kernel, input) => kernel.destroySockets(input.server, input.ends, false).catch(String),
      { server, ends },
      WITHOUT_CAPABILITIES,
    ),
  ).toMatch(/connected to 10\.77\.0\.\d+:8080: EPERM.*CAP_NET_ADMIN/);
});
