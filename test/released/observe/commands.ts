import { fileURLToPath } from "node:url";
import { LabProcess } from "../../../lab/process.js";
import { type Build, REPOSITORY } from "../build.js";

const PRINT_COMMANDS = fileURLToPath(new URL("print-commands.ts", import.meta.url));

export async function observeCommands({ root }: Build): Promise<string[]> {
  const printer = new LabProcess([process.execPath, "--import", "tsx", PRINT_COMMANDS, root], { cwd: REPOSITORY });
  return (await printer.output()).trimEnd().split("\n");
}
