// Downloads /large over and over on several connections, and prints the bytes a second. wrk reads 8 kB at a time, which
// makes it slower than any of the paths that this measures.
import { connect } from "node:net";

const [host, port, connections, seconds] = process.argv.slice(2);
// This is far more than can be served in the time.
const requests = "GET /large HTTP/1.1\r\nHost: bench\r\n\r\n".repeat(1500);
let bytes = 0;

for (let index = 0; index < Number(connections); index++) {
  const onread = { buffer: Buffer.allocUnsafeSlow(256 * 1024), callback: (size) => void (bytes += size) };
  connect({ host, port: Number(port), onread }).write(requests);
}
const startedAt = performance.now();
setTimeout(
  () => {
    console.log((1000 * bytes) / (performance.now() - startedAt));
    process.exit(0);
  },
  1000 * Number(seconds),
);
