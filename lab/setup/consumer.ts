import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";

/** `install.js` installs this project for the tests. */
const CLIENT_NODE_2 = "lab/peers/client-node-2";

/** Lays out a project that has the built package installed, beside one major version of the official client. */
export function installConsumer(dir: string, clientMajor: 1 | 2): string {
  const modules = join(dir, "node_modules");
  mkdirSync(join(modules, "@kubernetes"), { recursive: true });
  // Copied, since through a link it would find this checkout's version of the client.
  for (const part of ["package.json", "dist"]) cpSync(part, join(modules, "kubemoor", part), { recursive: true });
  for (const name of Object.keys(JSON.parse(readFileSync("package.json", "utf8")).dependencies))
    symlinkSync(resolve("node_modules", name), join(modules, name));
  symlinkSync(
    resolve(clientMajor === 1 ? "." : CLIENT_NODE_2, "node_modules/@kubernetes/client-node"),
    join(modules, "@kubernetes/client-node"),
  );
  return dir;
}
