// Says where a user's balancers keep their files. A home may be read-only, full, very long or shared between machines, so only what
// a balancer can do without is kept there.
import { accessSync, constants, existsSync, lstatSync, mkdirSync, readlinkSync, statSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";

/** A socket's whole path must fit in 104 bytes, and its name takes up to 32. */
const MAX_FOLDER_BYTES = 70;
const NETWORK_NAMESPACE = "/proc/self/ns/net";

/** Returns the folders that may hold the sockets and logs. The first that works is used. */
export function runtimeFolders(): string[] {
  const parents = process.platform === "win32" ? [tmpdir()] : [tmpdir(), "/tmp", "/dev/shm"];
  const folders = [...new Set(parents)].map((parent) => join(parent, `kubemoor-${process.getuid?.() ?? "user"}`));
  return process.platform === "win32"
    ? folders
    : folders.filter((folder) => Buffer.byteLength(folder) <= MAX_FOLDER_BYTES);
}

export function runtimeFolder(): string {
  const candidates = runtimeFolders();
  const usable = candidates.find((folder) => {
    try {
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      accessSync(folder, constants.W_OK);
      return isPrivate(folder);
    } catch {
      // The error below names each folder.
      return false;
    }
  });
  if (!usable)
    throw new Error(`a balancer needs a private folder, and none of ${candidates.join(", ")} can be one; set TMPDIR`);
  return usable;
}

/** Credentials pass through the sockets, so a folder that another user made or can enter is never used. */
export function isPrivate(folder: string): boolean {
  const stats = lstatSync(folder, { throwIfNoEntry: false });
  if (!stats?.isDirectory()) return false;
  return process.platform === "win32" || (stats.uid === process.getuid?.() && (stats.mode & 0o077) === 0);
}

/** A container may share this folder and not this loopback, and then needs a balancer of its own. */
export function networkName(): string {
  return existsSync(NETWORK_NAMESPACE) ? readlinkSync(NETWORK_NAMESPACE).replace(/\D/g, "") : "0";
}

/** The replicas are remembered there. Under sudo the home may be another user's, who could not replace root's files. */
export function stateFolder(id: string): string {
  const { XDG_STATE_HOME, LOCALAPPDATA } = process.env;
  const home = statSync(homedir(), { throwIfNoEntry: false });
  if (!home || home.uid !== (process.getuid?.() ?? home.uid)) return join(runtimeFolder(), id);
  const usual: Partial<Record<NodeJS.Platform, string>> = {
    win32: LOCALAPPDATA,
    darwin: join(homedir(), "Library", "Application Support"),
  };
  return join(usual[process.platform] ?? (XDG_STATE_HOME || join(homedir(), ".local", "state")), "kubemoor", id);
}
