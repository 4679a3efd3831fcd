import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import { inCache } from "./install.js";

/**
 * Returns the folder `name` in the user's cache, which `fill` makes the first time. The folder gets its name only when
 * it is complete, so an interrupted or a concurrent run never finds half of one.
 */
export async function ensureCached(name, fill) {
  const dir = inCache(name);
  if (existsSync(dir)) return dir;
  mkdirSync(dirname(dir), { recursive: true });
  const partial = mkdtempSync(`${dir}.partial-`);
  try {
    await fill(partial);
    if (!existsSync(dir)) renameSync(partial, dir);
  } finally {
    rmSync(partial, { recursive: true, force: true });
  }
  return dir;
}
