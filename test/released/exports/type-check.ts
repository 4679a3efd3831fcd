// Has tsc prove that a build's exports can stand in for those of a release.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { LabProcess } from "../../../lab/process.js";
import { type Build, REPOSITORY } from "../build.js";
import type { ReleaseRecord } from "../record.js";
import { ENTRY_POINTS_FILE, type Export, exportsOf } from "./declarations.js";

const ASSERTIONS = fileURLToPath(new URL("assertions.js", import.meta.url));
const TSC = join(REPOSITORY, "node_modules/typescript/bin/tsc");
const COMPILER_OPTIONS = {
  strict: true,
  noEmit: true,
  skipLibCheck: true,
  target: "ES2023",
  module: "NodeNext",
  types: ["node"],
  typeRoots: [join(REPOSITORY, "node_modules/@types")],
};

/** Programs write values of these types, so the old values must still fit. */
const INPUT_TYPES = /Options$|^KubernetesObject$/;
/** Programs never receive these, so they may come to accept more. */
const INPUT_ONLY_TYPES = /Options$/;

/** What tsc objects to, in a file named after each entry point and export. It is empty if nothing was lost. */
export async function typeErrors(record: ReleaseRecord, build: Build): Promise<string> {
  const entryPoints = JSON.parse(record.read(join("types", ENTRY_POINTS_FILE))) as Record<string, string>;
  const dir = mkdtempSync(join(tmpdir(), "kubemoor-types-"));
  try {
    writeFileSync(join(dir, "tsconfig.json"), JSON.stringify({ compilerOptions: COMPILER_OPTIONS }));
    for (const [specifier, path] of Object.entries(entryPoints)) {
      const [released, current] = [join(record.dir, "types", path), build.entryPoints[specifier]];
      if (!current) return `package.json does not export ${specifier}`;
      const imports = Object.entries({
        Assert: ASSERTIONS,
        Released: released,
        Current: join(build.root, current),
      }).map(([name, file]) => `import type * as ${name} from ${JSON.stringify(file.replace(/\.d\.ts$/, ".js"))};`);
      for (const each of exportsOf(released)) {
        const checks = assertionsFor(each).map((assertion, index) => `export type Check${index} = ${assertion};`);
        const file = `${specifier.replaceAll("/", ".")}.${each.name}.mts`;
        writeFileSync(join(dir, file), [...imports, ...checks].join("\n"));
      }
    }
    const tsc = new LabProcess([process.execPath, TSC, "--pretty", "false"], { cwd: dir });
    const code = await tsc.exited;
    return code === 0 ? "" : `tsc exited with ${code}:\n${tsc.stdout}${tsc.stderr}`;
  } finally {
    rmSync(dir, { recursive: true, force: true });
  }
}

function assertionsFor({ name, isValue, isType, typeParameters }: Export): string[] {
  const assignable = (from: string, to: string): string => `Assert.Assignable<${from}, ${to}>`;
  const noneLost = (paths: string, released: string, current: string): string =>
    `Assert.None<Exclude<Assert.${paths}<${released}>, Assert.${paths}<${current}>>>`;
  const assertions: string[] = [];

  if (isValue) {
    const [released, current] = [`typeof Released.${name}`, `typeof Current.${name}`];
    assertions.push(
      // A class's instances are compared as a type, which leaves its static members.
      isType
        ? noneLost("KeyPaths", `Omit<${released}, "prototype">`, `Omit<${current}, "prototype">`)
        : assignable(current, released),
      assignable(`Assert.ArgumentsOf<${released}>`, `Assert.ArgumentsOf<${current}>`),
      noneLost("ArgumentPaths", released, current),
    );
  }
  if (isType) {
    const typeArguments = typeParameters > 0 ? `<${Array(typeParameters).fill("Assert.Sample").join()}>` : "";
    const typeIn = (namespace: string): string => `Assert.Public<${namespace}.${name}${typeArguments}>`;
    const [released, current] = [typeIn("Released"), typeIn("Current")];
    assertions.push(noneLost("KeyPaths", released, current));
    if (INPUT_TYPES.test(name)) assertions.push(assignable(released, current));
    if (!INPUT_ONLY_TYPES.test(name))
      assertions.push(assignable(current, released), `Assert.None<Assert.NarrowedMethods<${released}, ${current}>>`);
  }
  return assertions;
}
