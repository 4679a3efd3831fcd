// Takes the lock that kubectl takes before it edits a kubeconfig: an empty FILE.lock that did not exist before.
import { rm, writeFile } from "node:fs/promises";
import { resolve } from "node:path";
import { codeOf } from "../../base/errors.js";
import { foregroundClock, SECOND } from "../../base/time/clock.js";
import { pollUntilClear } from "../../base/time/poll.js";

/** An edit takes milliseconds, so a lock that outlasts this was left by a program that died. */
const LOCK_TIMEOUT_MS = 5 * SECOND;
const POLL_MS = 50;
/** kubectl cannot edit a file in such a folder either, so there is nobody to wait for. */
const UNLOCKABLE: readonly (string | undefined)[] = ["EACCES", "EROFS", "ENOENT"];

export async function whileLocked<T>(paths: readonly string[], work: () => Promise<T>): Promise<T> {
  const held: string[] = [];
  const take = async (lock: string): Promise<string | undefined> => {
    try {
      await writeFile(lock, "", { flag: "wx", mode: 0o600 });
      held.push(lock);
    } catch (error) {
      if (codeOf(error) === "EEXIST")
        return `${lock} exists, so another program is editing that kubeconfig. If none is, delete the lock`;
      if (!UNLOCKABLE.includes(codeOf(error))) throw error;
    }
    return undefined;
  };
  try {
    const deadline = foregroundClock.now() + LOCK_TIMEOUT_MS;
    // With the locks taken in one order, two editors cannot wait for each other.
    for (const lock of new Set(paths.map((path) => `${resolve(path)}.lock`).sort())) {
      const obstacle = await pollUntilClear(() => take(lock), { intervalMs: POLL_MS, deadline });
      if (obstacle) throw new Error(obstacle);
    }
    return await work();
  } finally {
    await Promise.all(held.map((lock) => rm(lock, { force: true })));
  }
}
