// The credential plugin starts this, and a kubectl waits for it.
import { createLog } from "../daemon/stderr-log.js";
import { serveUntilIdle } from "../workstation/balancer/daemon.js";

const [id = "", port] = process.argv.slice(3);
// Its log may be on a disk that is full, and `kubemoor status` still says how it is.
process.stderr.on("error", () => {});
await serveUntilIdle({ id, port: Number(port) }, createLog());
process.exit(0);
