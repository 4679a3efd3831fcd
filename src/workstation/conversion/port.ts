// Chooses the port that a converted kubeconfig names.
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { ask, LOOPBACK } from "../balancer/control.js";
import type { KubeconfigFiles } from "../files/kubeconfig-files.js";

/** No system gives these ports to outgoing connections, and no NodePort is among them. */
const PORTS = { least: 20_000, most: 29_999 };

/** `wanted` is from --listen, and `present` is the port that the file names already. */
export async function choosePort(
  id: string,
  wanted: number | undefined,
  present: number | undefined,
  files: KubeconfigFiles,
): Promise<number> {
  const isUsable = async (port: number): Promise<boolean> =>
    (await isFree(port)) || (await ask({ id, port }, {}))?.status.hasPort === true;
  // Another cluster of these files may have the port, and no balancer at the moment.
  const isNamed = (port: number): boolean => files.current.some(({ text }) => text.includes(`${LOOPBACK}:${port}`));
  if (wanted !== undefined) {
    if (wanted !== present && isNamed(wanted))
      throw new Error(`another cluster of this kubeconfig has port ${wanted}; give another`);
    if (await isUsable(wanted)) return wanted;
    throw new Error(`another program has port ${wanted}; leave out --listen to have one chosen`);
  }
  if (present !== undefined && (await isUsable(present))) return present;
  for (;;) {
    const port = randomInt(PORTS.least, PORTS.most + 1);
    if (!isNamed(port) && (await isFree(port))) return port;
  }
}

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, LOOPBACK);
  const hasPort = await once(server, "listening").then(
    () => true,
    () => false,
  );
  server.close();
  return hasPort;
}
