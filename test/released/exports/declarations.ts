// Reads the declaration files that tsc emits. TypeScript 7 has no stable API for that, and their form is regular.
import { readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import type { Build } from "../build.js";
import type { Files } from "../record.js";

/** Maps each import specifier to its declaration file in a record. */
export const ENTRY_POINTS_FILE = "entry-points.json";

export interface Export {
  readonly name: string;
  readonly isValue: boolean;
  readonly isType: boolean;
  readonly typeParameters: number;
}

const read = (path: string): string => readFileSync(path, "utf8").replace(/\/\*.*?\*\//gs, "");
const resolve = (from: string, specifier: string): string => join(dirname(from), specifier.replace(/\.js$/, ".d.ts"));

/** The entry points' declarations and all that they import. Paths leave out dist/, which Git ignores. */
export function declarationFiles({ root, entryPoints }: Build): Files {
  const paths = new Set(Object.values(entryPoints));
  for (const path of paths) {
    for (const [, specifier = ""] of read(join(root, path)).matchAll(/(?:from |import\(?\s*)"(\.[^"]+)"/g))
      paths.add(resolve(path, specifier));
  }
  const entries = Object.entries(entryPoints).map(([specifier, path]) => [specifier, relative("dist", path)]);
  return {
    ...Object.fromEntries([...paths].map((path) => [relative("dist", path), readFileSync(join(root, path), "utf8")])),
    [ENTRY_POINTS_FILE]: `${JSON.stringify(Object.fromEntries(entries), null, 2)}\n`,
  };
}

/** Throws on a form of export that it cannot read, so that none goes unchecked. */
export function exportsOf(path: string): Export[] {
  const statements = read(path).match(/^export (?:(?:type )?\{[^}]*\})?.*/gm) ?? [];
  return statements.flatMap((statement) => {
    if (statement === "export {};") return [];
    const found = declared(statement) ?? reexported(statement, path);
    if (!found) throw new Error(`${path} has an export that cannot be read: ${statement}`);
    return found;
  });
}

function declared(statement: string): Export[] | undefined {
  const pattern = /^export (?:declare )?(?:abstract )?(interface|type|class|function|const) (\w+)(?:<([^>]*)>)?/;
  const [, keyword = "", name, parameters] = pattern.exec(statement) ?? [];
  if (!name) return undefined;
  const isValue = !["interface", "type"].includes(keyword);
  const isType = !["function", "const"].includes(keyword);
  return [{ name, isValue, isType, typeParameters: parameters?.split(",").length ?? 0 }];
}

function reexported(statement: string, path: string): Export[] | undefined {
  const [, typesOnly, list, specifier] = /^export (type )?(?:\*|\{([^}]*)\}) from "(\.[^"]+)"/.exec(statement) ?? [];
  if (!specifier) return undefined;
  const offered = exportsOf(resolve(path, specifier)).map((each) => ({ ...each, isValue: each.isValue && !typesOnly }));
  if (list === undefined) return offered;
  return Array.from(list.matchAll(/(type )?(\w+)(?: as (\w+))?/g), ([, typeOnly, original, alias]) => {
    const found = offered.find(({ name }) => name === original);
    if (!found) throw new Error(`${path} exports ${original}, whose declaration cannot be found`);
    return { ...found, name: alias ?? found.name, isValue: found.isValue && !typeOnly };
  });
}
