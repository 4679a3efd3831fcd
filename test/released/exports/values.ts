import { LabProcess } from "../../../lab/process.js";
import type { Build } from "../build.js";

// Inside a package its own name resolves through `exports`, as it does for a user.
const PRINT_EXPORTS = `
  for (const specifier of process.argv.slice(1)) {
    for (const [name, value] of Object.entries(await import(specifier))) {
      console.log(specifier, "exports", name + ":", value?.prototype instanceof Error ? "error class" : typeof value);
    }
  }`;

/** What each entry point exports at run time. */
export async function observeExportedValues({ root, entryPoints }: Build): Promise<string[]> {
  const command = [process.execPath, "--input-type=module", "--eval", PRINT_EXPORTS, ...Object.keys(entryPoints)];
  return (await new LabProcess(command, { cwd: root }).output()).trimEnd().split("\n");
}
