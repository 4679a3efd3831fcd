// Changes one field of a YAML or JSON file, and no other byte. Writing the whole file again would respell values that Go then
// reads differently, or refuses.
import { isDeepStrictEqual } from "node:util";
import { isCollection, isMap, isNode, isPair, isScalar, type Node, type Pair, type YAMLMap, type YAMLSeq } from "yaml";
import { type FieldPath, YamlFile } from "./file.js";
import { toYaml } from "./write.js";

type Collection = YAMLMap | YAMLSeq;
type Span = readonly [start: number, end: number];

/** A block of text would take in whatever follows it on its last line. */
const ONE_LINE = { blockQuote: false, doubleQuotedAsJSON: true };

/** With undefined, the field is removed. Missing parents are added, and the index after a list's last appends to it. */
export function setField(file: YamlFile, at: FieldPath, given: unknown): YamlFile {
  const before: unknown = JSON.parse(JSON.stringify(file.value ?? {}));
  const wanted = withField(before, at, given === undefined ? undefined : JSON.parse(JSON.stringify(given)));
  if (isDeepStrictEqual(wanted, before)) return file;
  const text = edited(file, at, wanted, given === undefined);
  const result = file.text.includes("\r\n") ? text.replace(/(?<!\r)\n/g, "\r\n") : text;
  try {
    const after = new YamlFile(file.path, result);
    if (isDeepStrictEqual(JSON.parse(JSON.stringify(after.value ?? {})), wanted)) return after;
  } catch {
    // An alias has lost its anchor.
  }
  return file.refuse(at, "it shares fields through a YAML anchor; write them out, so that only it changes");
}

function edited({ text, document }: YamlFile, at: FieldPath, wanted: unknown, isRemoval: boolean): string {
  let parent = document.contents;
  if (!isCollection(parent)) return `${text}${/[^\n]$/.test(text) ? "\n" : ""}${toYaml(wanted)}`;
  for (const [depth, key] of at.entries()) {
    const index = isMap(parent) ? parent.items.findIndex((pair) => String(pair.key) === key) : Number(key);
    const item: unknown = parent.items[index];
    const child = isPair(item) ? item.value : item;
    const isLast = depth === at.length - 1;
    // A block cannot be empty, and an empty collection has no style to follow. So those are written anew.
    const isKept = isCollection(child) && child.items.length > (isRemoval && depth === at.length - 2 ? 1 : 0);
    if (isKept && !isLast) {
      parent = child;
      continue;
    }
    if (isLast && isRemoval) return item ? splice(text, spanToRemove(text, parent, index), "") : text;
    const value = fieldAt(wanted, at.slice(0, depth + 1));
    if (item === undefined) return append(text, parent, key, value);
    if (isScalar(child) && child.source !== "" && typeof value !== "object" && !child.type?.startsWith("BLOCK"))
      return splice(text, spanOf(text, child), parent.flow ? JSON.stringify(value) : toYaml(value, ONE_LINE).trimEnd());
    return splice(text, spanOf(text, item as Pair | Node), renderItem(text, parent, key, value));
  }
  return text;
}

function append(text: string, parent: Collection, key: PropertyKey, value: unknown): string {
  const item = renderItem(text, parent, key, value);
  const last = parent.items.at(-1) as Pair | Node | undefined;
  const [start] = spanOf(text, parent);
  if (!last) return splice(text, [start + 1, start + 1], item);
  const [lastStart, end] = spanOf(text, last);
  if (parent.flow) return splice(text, [end, end], `,${/\s*$/.exec(text.slice(start, lastStart))?.[0]}${item}`);
  const lineEnd = endOfLine(text, end);
  return splice(text, [lineEnd, lineEnd], `\n${indentOf(text, start)}${isMap(parent) ? "" : "- "}${item}`);
}

/** Gives a map's `key: value`, or a list's item without its dash. */
function renderItem(text: string, parent: Collection, key: PropertyKey, value: unknown): string {
  const [start, end] = spanOf(text, parent);
  if (parent.flow) {
    const indent = /\n([ \t]*)/.exec(text.slice(start, end))?.[1];
    const json = JSON.stringify(value, null, indent && /^[ \t]+/m.exec(text)?.[0]).replaceAll("\n", `\n${indent}`);
    return isMap(parent) ? `${JSON.stringify(key)}: ${json}` : json;
  }
  // kubectl and kubeadm write list items level with their key.
  const indentSeq = /^( *)[^\s-].*:\r?\n\1 +- /m.test(text);
  const block = toYaml(isMap(parent) ? { [key]: value } : value, { ...ONE_LINE, indentSeq });
  return block.trimEnd().replaceAll("\n", `\n${indentOf(text, start)}${isMap(parent) ? "" : "  "}`);
}

/** An item on lines of its own goes with those lines, so the comments around it stay. Any other goes with a separator. */
function spanToRemove(text: string, parent: Collection, index: number): Span {
  const spanAt = (position: number): Span => spanOf(text, parent.items[position] as Pair | Node);
  const [start, end] = spanAt(index);
  const lineStart = text.lastIndexOf("\n", start - 1) + 1;
  const hasOwnLines = !parent.flow && (isMap(parent) ? /^ *$/ : /^ *- +$/).test(text.slice(lineStart, start));
  if (hasOwnLines && lineStart > 0) return [lineStart - (text[lineStart - 2] === "\r" ? 2 : 1), endOfLine(text, end)];
  if (index === 0) return [start, parent.items.length > 1 ? spanAt(1)[0] : end];
  if (parent.flow) return [spanAt(index - 1)[1], end];
  return [endOfLine(text, spanAt(index - 1)[1]), endOfLine(text, end)];
}

/** A block's own range runs on over the comments and blank lines after it. */
function spanOf(text: string, item: Pair | Node): Span {
  if (isPair(item)) {
    const [start, keyEnd] = spanOf(text, item.key as Node);
    const end = isNode(item.value) ? spanOf(text, item.value)[1] : keyEnd;
    return [start, end];
  }
  const [start = 0, end = 0] = item.range ?? [];
  const last = isCollection(item) && !item.flow ? (item.items.at(-1) as Pair | Node | undefined) : undefined;
  return [start, last ? spanOf(text, last)[1] : start + text.slice(start, end).trimEnd().length];
}

function endOfLine(text: string, offset: number): number {
  return offset + text.slice(offset).search(/\r?\n|$/);
}

function indentOf(text: string, offset: number): string {
  return " ".repeat(offset - text.slice(0, offset).lastIndexOf("\n") - 1);
}

function splice(text: string, [start, end]: Span, replacement: string): string {
  return text.slice(0, start) + replacement + text.slice(end);
}

export function fieldAt(content: unknown, at: FieldPath): unknown {
  return at.reduce((inner, key) => (Object(inner) as Record<PropertyKey, unknown>)[key], content);
}

function withField(content: unknown, [key, ...rest]: FieldPath, value: unknown): unknown {
  if (key === undefined) return value;
  const present = fieldAt(content, [key]);
  if (present === undefined && value === undefined) return content;
  const inner = withField(present, rest, value);
  if (typeof key === "number")
    return ((content ?? []) as unknown[]).toSpliced(key, 1, ...(inner === undefined ? [] : [inner]));
  const { [key as string]: _, ...others } = (content ?? {}) as Record<string, unknown>;
  return inner === undefined ? others : { ...(content as object), [key]: inner };
}
