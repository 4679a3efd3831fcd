// A netlink socket stays usable after a send that is too large, and after a dump that fails halfway.
import { closeSync, openSync } from "node:fs";
import koffi from "koffi";
import { expect, onTestFinished, test, vi } from "vitest";
import { MessageWriter, NLM_F } from "../../src/kernel/netlink/message-writer.js";
import { NetlinkSocket } from "../../src/kernel/netlink/socket.js";
import * as syscalls from "../../src/kernel/netlink/syscalls.js";

vi.mock("../../src/kernel/netlink/syscalls.js", { spy: true });

const RTM = { NEWLINK: 16, GETLINK: 18, GETADDR: 22 };
const NLMSG_NOOP = 1;
const dumpOf = (type: number) => new MessageWriter().message(type, NLM_F.DUMP, new Uint8Array(16));

function routeSocket() {
  const socket = new NetlinkSocket("route");
  onTestFinished(() => socket.close());
  return socket;
}

test("a send that the buffer's limit refused is tried with a larger buffer once the limit allows", async () => {
  const socket = routeSocket();
  const large = new MessageWriter().message(NLMSG_NOOP, 0, new Uint8Array(300_000));
  // The limit is the whole machine's, so the test stands in for one that grants nothing.
  vi.mocked(syscalls.setSocketOption).mockImplementationOnce(() => {});
  await expect(socket.request(large)).rejects.toMatchObject({ code: "EMSGSIZE" });
  expect(await socket.request(large)).toEqual([]);
});

test("the rest of a dump that has failed never answers the next request, and the port stays the same", async () => {
  const socket = routeSocket();
  const { fd, portId } = vi.mocked(syscalls.openNetlink).mock.results.at(-1)!.value;
  const unreadable = openSync("/", "r");
  onTestFinished(() => closeSync(unreadable));
  const breakReads = async () => void koffi.load(null).func("int dup2(int, int)")(unreadable, fd);
  await expect(socket.dump(dumpOf(RTM.GETLINK), () => {}, breakReads)).rejects.toMatchObject({ code: "EISDIR" });

  const types = new Set<number>();
  await socket.dump(dumpOf(RTM.GETADDR), ({ type }) => types.add(type));
  expect(types).not.toContain(RTM.NEWLINK);
  expect(socket.portId).toBe(portId);
});
