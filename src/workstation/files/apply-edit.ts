// Carries out an edit of a user's kubeconfig in one of three ways: it saves it, shows it to a person, or prints the new file.
import { constants, copyFile, realpath } from "node:fs/promises";
import { codeOf } from "../../base/errors.js";
import { replaceFile } from "../../base/files.js";
import { YamlFile } from "../../base/yaml/file.js";
import { toYaml } from "../../base/yaml/write.js";
import { homeKubeconfig } from "../../kubeconfig/default-paths.js";
import { readKubeconfigs } from "../../kubeconfig/load.js";
import { PrivateFileWriter } from "../conversion/private-file-writer.js";
import { KubeconfigFiles } from "./kubeconfig-files.js";
import { whileLocked } from "./lock.js";
import { previewOf } from "./preview.js";
import { mergedKubeconfig } from "./whole.js";

const BACKUP_SUFFIX = ".before-kubemoor";

export type EditMode = "write" | "preview" | "print";

export interface EditReport {
  /** The summary says what the saved file does, as a sentence that follows its name. */
  readonly summary: string;
  readonly notes?: readonly string[];
  readonly warnings?: readonly string[];
  readonly wantsBackup?: boolean;
}

/** An edit runs under kubectl's lock, so whatever needs the network is done before. */
export type KubeconfigEdit = (
  files: KubeconfigFiles,
  privateFiles: PrivateFileWriter,
) => Promise<EditReport> | EditReport;

export interface EditOutcome {
  readonly output: string;
  readonly notes: readonly string[];
  readonly warnings: readonly string[];
}

/** A file that is to be edited is read strictly, since a key that appears twice has no one place. */
export async function readForEditing(paths: readonly string[]): Promise<KubeconfigFiles> {
  const files = await readKubeconfigs(paths);
  return new KubeconfigFiles(files.map(({ path, text }) => new YamlFile(path, text)));
}

export async function applyEdit(paths: readonly string[], mode: EditMode, edit: KubeconfigEdit): Promise<EditOutcome> {
  return whileLocked(mode === "write" ? paths : [], async () => {
    const files = await readForEditing(paths);
    // Nobody knows where a printed file will be saved.
    const privateFiles = new PrivateFileWriter(mode === "print" ? homeKubeconfig() : undefined);
    const { summary, notes = [], warnings = [], wantsBackup } = await edit(files, privateFiles);
    const { changed } = files;
    if (mode === "preview") {
      const next =
        changed.length > 0 ? "Nothing was changed. Give --write to save this." : "There is nothing to change.";
      return { output: previewOf(changed), notes: [next], warnings };
    }
    const moved = await privateFiles.save();
    if (mode === "print") return { output: printed(files), notes: moved, warnings };

    const backups: string[] = [];
    for (const { before, after } of changed) {
      if (wantsBackup) backups.push(`The old file is ${await backUp(await realpath(before.path))}.`);
      await replaceFile(before.path, before.text, after.text);
    }
    const names = (changed.length > 0 ? changed.map(({ after }) => after) : files.current).map(({ path }) => path);
    return { output: "", notes: [`${names.join(" with ")} ${summary}`, ...backups, ...moved, ...notes], warnings };
  });
}

function printed(files: KubeconfigFiles): string {
  const [only, second] = files.current;
  return only && !second ? only.text : toYaml(mergedKubeconfig(files, files.currentContext), { indentSeq: false });
}

/** An earlier backup is never overwritten: the first one holds the original file. */
async function backUp(path: string): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    const backup = `${path}${BACKUP_SUFFIX}${attempt === 1 ? "" : `-${attempt}`}`;
    try {
      await copyFile(path, backup, constants.COPYFILE_EXCL);
      return backup;
    } catch (error) {
      if (codeOf(error) !== "EEXIST") throw error;
    }
  }
}
