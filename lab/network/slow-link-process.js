// Carries Ethernet frames between two TAP links that it makes, late and with losses. It stands in for netem, which not every
// kernel has. Each line on stdin sets the link's quality, as JSON.
import { openSync, read, writeSync } from "node:fs";
import { createInterface } from "node:readline";
import koffi from "koffi";

const TUNSETIFF = 0x400454ca;
const [IFF_TAP, IFF_NO_PI] = [0x0002, 0x1000];
const [IFNAMSIZ, IFREQ_BYTES] = [16, 40];
const MAX_FRAME_BYTES = 2048;

const ioctl = koffi.load("libc.so.6").func("int ioctl(int fd, unsigned long request, void *argument)");
let quality = { roundTripMs: [0, 0], lossPercent: 0 };

function openTap(name) {
  const [fd, request] = [openSync("/dev/net/tun", "r+"), Buffer.alloc(IFREQ_BYTES)];
  request.write(name);
  request.writeUInt16LE(IFF_TAP | IFF_NO_PI, IFNAMSIZ);
  if (ioctl(fd, TUNSETIFF, request) !== 0) throw new Error(`cannot make the TAP link ${name}: errno ${koffi.errno()}`);
  return fd;
}

/** Frames keep their order, as in a real link's queue. TCP would take a reordering for a loss. */
function carry(from, to) {
  const queue = [];
  const deliver = () => {
    while (queue[0]?.dueAt <= performance.now()) {
      try {
        writeSync(to, queue.shift().frame);
      } catch (error) {
        // The other link is not up yet.
        if (error.code !== "EIO") throw error;
      }
    }
    if (queue.length > 0) setTimeout(deliver, queue[0].dueAt - performance.now());
  };
  const receive = () =>
    read(from, Buffer.allocUnsafe(MAX_FRAME_BYTES), 0, MAX_FRAME_BYTES, null, (error, size, buffer) => {
      if (error) throw error;
      const [least, most] = quality.roundTripMs;
      const dueAt = performance.now() + (least + (most - least) * Math.random()) / 2;
      const isLost = 100 * Math.random() < quality.lossPercent;
      if (!isLost && queue.push({ dueAt, frame: buffer.subarray(0, size) }) === 1) deliver();
      receive();
    });
  receive();
}

const [near, far] = process.argv.slice(2).map(openTap);
carry(near, far);
carry(far, near);
createInterface({ input: process.stdin }).on("line", (line) => (quality = JSON.parse(line)));
console.log("ready");
