import { type Document, isMap, isNode, isScalar, LineCounter, parseAllDocuments, parseDocument } from "yaml";
import { ConfigError } from "./errors.js";
import { readText, STANDARD_INPUT } from "./files.js";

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
    parsed: Parsed = parseAll(path, text),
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

  /** Reads a file as Go's YAML library does: the first document alone, and the last value of a key that appears twice. */
  static async readLeniently(path: string): Promise<YamlFile> {
    const text = await readText(path);
    return new YamlFile(path, text, parseAll(path, text, true));
  }

  /** Gives one YamlFile for each document in the file. The path - is standard input. */
  static async readEach(given: string, maxMib: number): Promise<YamlFile[]> {
    const path = given === "-" ? STANDARD_INPUT : given;
    const text = await readText(path, maxMib);
    const { documents, lines } = parseAll(path, text);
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

interface Parsed {
  /** Empty documents are left out. */
  readonly documents: readonly Document.Parsed[];
  readonly lines: LineCounter;
}

function parseAll(path: string, text: string, isLenient: boolean = false): Parsed {
  const lines = new LineCounter();
  const options = { lineCounter: lines, prettyErrors: false, merge: true, uniqueKeys: !isLenient };
  const all = parseAllDocuments(text, options)
    .filter(({ contents, errors }) => errors.length > 0 || !(isScalar(contents) && contents.value === null))
    .slice(0, isLenient ? 1 : undefined);
  const [problem] = all.flatMap((document) => document.errors);
  if (problem) throw new ConfigError(`${lineAt(path, lines, problem.pos[0])}: ${explain(problem.code, text)}`);
  return { documents: all, lines };
}

function lineAt(path: string, lines: LineCounter, offset: number): string {
  return `${path}:${Math.max(1, lines.linePos(offset).line)}`;
}

/** These mistakes are hard to see, or the parser's message does not point to them. */
const LIKELY_CAUSES: readonly [RegExp, string][] = [
  [/\u00a0/, "it has non-breaking spaces, as text copied from a web page does"],
  [/^```/m, "remove the ``` lines"],
  [/\r(?!\n)/, "its lines end in a bare carriage return"],
  [/\[[\da-f:]+\]:\d/i, 'quote addresses such as "[fd00::1]:6443"'],
];

/** The parser's own messages can quote the text, which may be a credential. */
function explain(code: string, text: string): string {
  if (code === "DUPLICATE_KEY") return "this key appears twice; keep one";
  if (code === "TAB_AS_INDENT") return "not valid YAML (tab as indent); indent with spaces";
  if (code === "RESOURCE_EXHAUSTION") return "this is nested too deeply";
  const likely = LIKELY_CAUSES.find(([sign]) => sign.test(text))?.[1];
  const hint = likely ? `; ${likely}` : "";
  return `not valid YAML (${code.toLowerCase().replaceAll("_", " ")})${hint}`;
}
