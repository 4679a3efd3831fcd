// Parses YAML within limits, and reads a value as Go's library does where that matters to kubemoor.
import { Composer, type CST, type Document, isScalar, Lexer, LineCounter, Parser, visit } from "yaml";
import { ConfigError } from "../errors.js";

/** The parser's time or memory grows faster than the text past each of these. No file of Kubernetes' comes near one. */
const LIMITS = { nesting: 100, keys: 5000, anchors: 1000 };
/** A kubeconfig of a thousand clusters has about 200,000 words, spaces and line ends. */
export const MAX_TOKENS = 500_000;

export interface Parsed {
  /** Empty documents are left out. */
  readonly documents: readonly Document.Parsed[];
  readonly lines: LineCounter;
}

export interface ParseOptions {
  /** Like Go's library, it takes the first document alone, and the last value of a key that appears twice. */
  readonly isLenient?: boolean;
  readonly maxTokens?: number;
}

export function parseYaml(
  path: string,
  text: string,
  { isLenient, maxTokens = MAX_TOKENS }: ParseOptions = {},
): Parsed {
  const lines = new LineCounter();
  const composer = new Composer({ prettyErrors: false, merge: true, uniqueKeys: !isLenient });
  const documents = Array.from(composer.compose(parseWithinLimits(path, text, lines, maxTokens)))
    .filter(({ contents, errors }) => errors.length > 0 || !(isScalar(contents) && contents.value === null))
    .slice(0, isLenient ? 1 : undefined);
  const [problem] = documents.flatMap(({ errors }) => errors);
  if (problem) throw new ConfigError(`${lineAt(path, lines, problem.pos[0])}: ${explain(problem.code, text)}`);
  if (/\d[eE]\+?\d{3}/.test(text)) documents.forEach(keepOverflowsAsText);
  return { documents, lines };
}

export function lineAt(path: string, lines: LineCounter, offset: number): string {
  return `${path}:${Math.max(1, lines.linePos(offset).line)}`;
}

function* parseWithinLimits(path: string, text: string, lines: LineCounter, maxTokens: number): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  const refuse = (what: string): never => {
    throw new ConfigError(`${lineAt(path, lines, parser.offset)}: this YAML is over the limit of ${what}`);
  };
  let tokens = 0;
  let anchors = 0;
  lines.addNewLine(0);
  for (const token of new Lexer().lex(text)) {
    if (++tokens > maxTokens) refuse(`${maxTokens} tokens`);
    if (/^[&*]/.test(token) && ++anchors > LIMITS.anchors) refuse(`${LIMITS.anchors} anchors and aliases`);
    yield* parser.next(token);
    const top = parser.stack.at(-1);
    if (parser.stack.length > LIMITS.nesting) refuse(`${LIMITS.nesting} levels of nesting`);
    const isMap = top?.type === "block-map" || (top?.type === "flow-collection" && top.start.source === "{");
    if (isMap && top.items.length > LIMITS.keys) refuse(`${LIMITS.keys} keys in one map`);
  }
  yield* parser.end();
}

/** To Go, 73e41902 is too large for a number and so is text, which kubectl writes without quotes. */
function keepOverflowsAsText(document: Document.Parsed): void {
  visit(document, {
    Scalar(_, scalar) {
      const isInfinite = scalar.value === Infinity || scalar.value === -Infinity;
      if (isInfinite && /\d/.test(scalar.source ?? "")) scalar.value = scalar.source;
    },
  });
}

/** A mistake is listed here if it is hard to see, or the parser's message does not point to it. */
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
  const likely = LIKELY_CAUSES.find(([sign]) => sign.test(text))?.[1];
  const hint = likely ? `; ${likely}` : "";
  return `not valid YAML (${code.toLowerCase().replaceAll("_", " ")})${hint}`;
}
