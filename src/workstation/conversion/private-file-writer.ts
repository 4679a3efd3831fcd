// Gathers the private files that an edit needs, and writes them before the kubeconfig that names them.
import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { chmod, chown, mkdir, stat, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { type Ownership, writeAtomically } from "../../base/files.js";
import { PRIVATE_FILE_VERSION, type PrivateContent, privateFolderOf } from "../plugin/private-file.js";

const OWNER_ONLY = 0o600;
const GROUP_BITS = 0o070;
const OTHERS_BITS = 0o004;

interface PendingFile {
  readonly text: string;
  readonly kubeconfig: string;
  readonly hasSecret: boolean;
  readonly relativePaths: readonly string[];
}

export class PrivateFileWriter {
  private readonly pending = new Map<string, PendingFile>();

  /** With `beside`, every file goes beside that kubeconfig, and only this user can read it. */
  constructor(readonly beside?: string) {}

  /** Gives the path of a file with these fields. An equal one is used again, so that converting twice leaves no litter. */
  pathFor(kubeconfig: string, { user, relativePaths }: PrivateContent): string {
    const folder = privateFolderOf(this.beside ?? kubeconfig);
    // With the kubeconfig's path in its text, each file that is converted gets one of its own, with its own owner and mode.
    const text = JSON.stringify({
      version: PRIVATE_FILE_VERSION,
      kubeconfig: this.beside ? undefined : resolve(kubeconfig),
      user,
      relativePaths,
    });
    const path =
      [...this.pending].find(([, each]) => each.text === text)?.[0] ??
      findEqual(folder, text) ??
      join(folder, `${randomBytes(8).toString("hex")}.json`);
    this.pending.set(path, {
      text,
      kubeconfig,
      hasSecret: Object.keys(user).length > 0,
      relativePaths: Object.values(relativePaths ?? {}),
    });
    return path;
  }

  /** Resolves to notes on those that are new. Whoever can read the kubeconfig can read its private file. */
  async save(): Promise<string[]> {
    const notes: string[] = [];
    for (const [path, { text, kubeconfig, hasSecret, relativePaths }] of this.pending) {
      const owner = this.beside ? { mode: OWNER_ONLY } : await stat(kubeconfig);
      const warning = owner.mode & OTHERS_BITS ? " Every user can read that file, as they could the kubeconfig." : "";
      if (hasSecret && !existsSync(path)) notes.push(`The credentials that were embedded are in ${path}.${warning}`);
      if (relativePaths.length > 0 && !existsSync(path))
        notes.push(
          `The file now names ${relativePaths.join(" and ")} by full path, so a copy in any folder uses those in ${dirname(dirname(path))} until you convert it again.`,
        );
      await makeFolder(dirname(path), owner);
      await writeAtomically(path, text, { mode: OWNER_ONLY });
      await chmod(path, (await giveTo(path, owner)) ? owner.mode : owner.mode & ~GROUP_BITS);
    }
    return notes;
  }
}

function findEqual(folder: string, text: string): string | undefined {
  const isEqual = (path: string): boolean => {
    try {
      return readFileSync(path, "utf8") === text;
    } catch {
      // A file that cannot be read is taken for another user's.
      return false;
    }
  };
  return existsSync(folder)
    ? readdirSync(folder)
        .map((name) => join(folder, name))
        .find(isEqual)
    : undefined;
}

async function makeFolder(folder: string, owner: Ownership): Promise<void> {
  if (!(await mkdir(folder, { recursive: true }))) return;
  // Each file has a mode of its own, and a strict umask must not hide it from a second user.
  await chmod(folder, 0o755);
  await giveTo(folder, owner);
  // A project may keep its kubeconfig out of git by name.
  await writeFile(join(folder, ".gitignore"), "*\n");
}

/** Only root can give a file away, and only a member can give it to a group. Resolves to whether it has the owner's group. */
async function giveTo(path: string, { uid = -1, gid = -1 }: Ownership): Promise<boolean> {
  return chown(path, process.getuid?.() === 0 ? uid : -1, gid).then(
    () => true,
    () => false,
  );
}
