// The credential plugin starts this, and a kubectl waits for it.
import { createLog } from "../daemon/stderr-log.js";
import { serveUntilIdle } from "../on-demand/daemon.js";

const [id = "", port] = process.argv.slice(3);
process.exit(await serveUntilIdle({ id, port: Number(port) }, createLog()));
