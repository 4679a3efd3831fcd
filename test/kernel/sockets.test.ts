// src/kernel/sockets.ts on real sockets.
import { basename } from "node:path";
import { expect, test } from "vitest";
import { Agent } from "../../lab/network/agent.js";
import { onHost, useNetwork } from "../support/kernel.js";

const lab = useNetwork();

test("listening sockets come with their programs", async () => {
  const host = await lab.host();
  const agent = new Agent(host);
  await agent.serve([host.ipv4], [8080]);
  await agent.serve([host.ipv6], [8081]);
  await agent.hold({ host: host.ipv4, port: 8080 });

  // Some versions of Node name their main thread, and so the process.
  const program = /\(\("([^"]+)"/.exec(await host.run(["ss", "-Hltnp"]))?.[1] ?? basename(process.execPath);
  expect(await onHost(host, (kernel) => kernel.listListeningSockets())).toEqual([
    { port: 8080, programs: [program] },
    { port: 8081, programs: [program] },
  ]);
});
