import { once } from "node:events";
import { createServer, type Server } from "node:net";
import { codeOf } from "../base/errors.js";

/** Of two runs at once, each would undo the other's work. The kernel frees an abstract socket however its process ends. */
export async function takeLock(name: string, commands: string): Promise<Server> {
  const lock = createServer().listen(`\0kubemoor-${name}`).unref();
  await once(lock, "listening").catch((error: unknown) => {
    if (codeOf(error) !== "EADDRINUSE") throw error;
    throw new Error(`another ${commands} is running here; ss -xlp | grep kubemoor-${name} shows it`);
  });
  return lock;
}
