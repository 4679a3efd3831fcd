// A record is a folder named after a released commit. It holds facts, one a line, and files that the release wrote.
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const RECORDS_DIR = fileURLToPath(new URL(".", import.meta.url));

/** Each topic is one text file of a record. */
export const TOPICS = [
  "commands",
  "crds",
  "exit-codes",
  "exports",
  "json-fields",
  "metrics",
  "nftables",
  "routes",
  "settings",
  "variables",
] as const;
export type Topic = (typeof TOPICS)[number];
export type Facts = Readonly<Record<Topic, readonly string[]>>;

/** Contents by relative path. */
export type Files = Readonly<Record<string, string>>;

export class ReleaseRecord {
  readonly dir: string;

  constructor(readonly commit: string) {
    this.dir = join(RECORDS_DIR, commit);
  }

  static all(): ReleaseRecord[] {
    const commits = readdirSync(RECORDS_DIR).filter((name) => /^[0-9a-f]{7,}$/.test(name));
    return commits.sort().map((commit) => new ReleaseRecord(commit));
  }

  /** A record that is older than a topic has no facts on it. */
  facts(topic: Topic): string[] {
    return existsSync(join(this.dir, `${topic}.txt`)) ? this.read(`${topic}.txt`).trimEnd().split("\n") : [];
  }

  read(path: string): string {
    return readFileSync(join(this.dir, path), "utf8");
  }

  write(facts: Facts, folders: Readonly<Record<string, Files>>): void {
    for (const topic of TOPICS) this.writeFile(`${topic}.txt`, `${[...new Set(facts[topic])].sort().join("\n")}\n`);
    for (const [folder, files] of Object.entries(folders)) {
      for (const [path, content] of Object.entries(files)) this.writeFile(join(folder, path), content);
    }
  }

  private writeFile(path: string, content: string): void {
    mkdirSync(dirname(join(this.dir, path)), { recursive: true });
    writeFileSync(join(this.dir, path), content);
  }
}

export function missingFacts(recorded: readonly string[], observed: readonly string[]): string[] {
  const present = new Set(observed);
  return recorded.filter((fact) => !present.has(fact));
}
