import { basename, dirname, join } from "node:path";
import { type Reading, valueOf } from "../../api/reading.js";
import type { Host, HostFile } from "../host.js";

/** What some of a node's folders held. A file that could not be read is a value too, and fails only whoever asks for its text. */
export class ObservedFiles {
  private readonly files = new Map<string, Reading<HostFile>>();
  private readonly folders = new Map<string, Reading<readonly string[]>>();

  /** Reads those files of the folder whose names match. */
  async addFolder(host: Host, folder: string, wanted: RegExp): Promise<void> {
    const listing = await host.list(folder);
    if (listing) this.folders.set(folder, listing);
    const names = listing?.value?.filter((name) => wanted.test(name)) ?? [];
    await Promise.all(names.map((name) => this.add(host, join(folder, name))));
  }

  async add(host: Host, path: string): Promise<void> {
    const file = await host.read(path);
    if (file) this.files.set(path, file);
  }

  has(path: string): boolean {
    return this.files.has(path) || (this.folders.get(dirname(path))?.value?.includes(basename(path)) ?? false);
  }

  /** Returns undefined for a file that does not exist, and throws for one that could not be read. */
  text(path: string): string | undefined {
    const [file, folder] = [this.files.get(path), this.folders.get(dirname(path))];
    if (folder) valueOf(folder);
    return file && valueOf(file).text;
  }

  realPathOf(path: string): string {
    return this.files.get(path)?.value?.realPath ?? path;
  }

  /** Whether a program that started at that time has read an earlier text. */
  hasChangedSince(path: string, startedAt: number | undefined): boolean {
    return (this.files.get(path)?.value?.changedAt ?? -Infinity) > (startedAt ?? Infinity);
  }

  isEmptyFolder(folder: string): boolean {
    return this.folders.get(folder)?.value?.every((name) => name.endsWith(".tmp")) ?? false;
  }

  /** Gives the paths in a folder, whether or not they were read. */
  pathsIn(folder: string): string[] {
    return this.folders.get(folder)?.value?.map((name) => join(folder, name)) ?? [];
  }

  /** Gives each path under `folder` that could be read, with its text. */
  textsUnder(folder: string = ""): [path: string, text: string][] {
    return [...this.files]
      .flatMap(([path, { value }]): [string, string][] =>
        value && path.startsWith(`${folder}/`) ? [[path, value.text]] : [],
      )
      .sort(([a], [b]) => a.localeCompare(b));
  }
}
