import { Duplex } from "node:stream";
import { connect } from "node:tls";
import fc from "fast-check";
import { expect, test } from "vitest";
import { offersHttp2 } from "../../src/balancer/relay/client-hello.js";
import { SEEDED } from "../support/scratch.js";

/** What OpenSSL really sends. */
function hello(ALPNProtocols?: string[]) {
  return new Promise<Buffer>((resolve) => {
    const socket = new Duplex({
      read() {},
      write: (chunk) => (resolve(Buffer.from(chunk)), setImmediate(() => tls.destroy())),
    });
    const tls = connect({ socket, ALPNProtocols, servername: "h2" }).on("error", () => {});
  });
}

test.each([
  [["h2", "http/1.1"], true],
  [["http/1.1", "h2"], true],
  [["http/1.1"], false],
  [["h2c", "\u0002h2"], false],
  [undefined, false],
])("a hello that offers %j", async (protocols, expected) => {
  expect(offersHttp2(await hello(protocols))).toBe(expected);
});

test("a hello that is cut short or corrupted never throws, and never gains HTTP/2", async () => {
  const bytes = await hello(["http/1.1"]);
  fc.assert(
    fc.property(fc.nat(bytes.length), fc.nat(bytes.length - 1), fc.nat(255), (length, index, value) => {
      const damaged = Buffer.from(bytes);
      damaged[index] = value;
      return !offersHttp2(damaged.subarray(0, length));
    }),
    { ...SEEDED, numRuns: 3000 },
  );
});
