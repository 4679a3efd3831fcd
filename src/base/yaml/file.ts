import { type Document, isMap, isNode, type LineCounter, parseDocument } from "yaml";
import { ConfigError } from "../errors.js";
import { readText, STANDARD_INPUT } from "../files.js";
import { lineAt, type Parsed, parseYaml } from "./parse.js";

export type FieldPath = readonly PropertyKey[];

/** A YAML or JSON file that a person wrote, able to point at the line of any field. */
export class YamlFile {
  readonly document: Document;
  readonly value: unknown;
  private readonly lines: LineCounter;

  /** `parsed` picks one document of several. */
  constructor(
    readonly path: string,
    readonly text: string,
    parsed: Parsed = parseYaml(path, text),
  ) {
    const [first, second] = parsed.documents;
    this.lines = parsed.lines;
    if (second) throw new ConfigError(`${this.lineAt(second.range[0])}: a second YAML document starts here; keep one`);
    this.document = first ?? parseDocument("");
    try {
      this.value = this.document.toJS();
    } catch {
      throw new ConfigError(
        `${path}: a YAML alias (*) has no anchor, or expands too far; quote values that start with *`,
      );
    }
  }

  static async read(path: string): Promise<YamlFile> {
    return new YamlFile(path, await readText(path));
  }

  /** Reads a text as Go's YAML library does: the first document alone, and the last value of a key that appears twice. */
  static lenient(path: string, text: string): YamlFile {
    return new YamlFile(path, text, parseYaml(path, text, { isLenient: true }));
  }

  static async readLeniently(path: string): Promise<YamlFile> {
    return YamlFile.lenient(path, await readText(path));
  }

  /** Gives one YamlFile for each document in the file. The path - is standard input. */
  static async readEach(given: string, maxMib: number): Promise<YamlFile[]> {
    const path = given === "-" ? STANDARD_INPUT : given;
    const text = await readText(path, maxMib);
    const { documents, lines } = parseYaml(path, text, { maxTokens: Infinity });
    return documents.map((document) => new YamlFile(path, text, { documents: [document], lines }));
  }

  /** Gives `path:line` for the field, or else for its nearest parent that exists. */
  locate(field: FieldPath): string {
    if (field.length === 0) return this.lineAt(this.document.contents?.range?.[0] ?? 0);
    const parent = this.document.getIn(field.slice(0, -1), true);
    const node = isMap(parent)
      ? parent.items.find(({ key }) => String(key) === String(field.at(-1)))?.key
      : this.document.getIn(field, true);
    return isNode(node) && node.range ? this.lineAt(node.range[0]) : this.locate(field.slice(0, -1));
  }

  refuse(field: FieldPath, why: string): never {
    const name = field.findLast((step) => typeof step === "string");
    throw new ConfigError(`${this.locate(field)}: ${name === undefined ? "" : `${name}: `}${why}`);
  }

  /** Runs `parse`, and gives any complaint of it the field's name and line. */
  at<T>(field: FieldPath, parse: () => T): T {
    try {
      return parse();
    } catch (error) {
      if (error instanceof ConfigError) this.refuse(field, error.message);
      throw error;
    }
  }

  private lineAt(offset: number): string {
    return lineAt(this.path, this.lines, offset);
  }
}
