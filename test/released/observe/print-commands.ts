// A child process that prints a build's commands, arguments and flags, one fact a line. Its argument is the checkout.
// The bundled executable hides its copy of commander, so this loads the unbundled program and replaces its last step.
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Argument, Command, Option } from "commander";

function describeCommand(command: Command, path: string): string[] {
  const options = new Set([...command.options, ...command.createHelp().visibleOptions(command)]);
  return [
    path,
    ...command.registeredArguments.flatMap((each, index) => describeArgument(each, `${path} argument ${index + 1}`)),
    ...[...options].flatMap((option) => describeOption(option, `${path} ${option.long ?? option.short}`)),
    ...command.commands.flatMap((child) =>
      [child.name(), ...child.aliases()].flatMap((name) => describeCommand(child, `${path} ${name}`)),
    ),
  ];
}

function describeArgument(argument: Argument, subject: string): string[] {
  return [
    subject,
    ...(argument.required ? [] : [`${subject} is optional`]),
    ...(argument.variadic ? [`${subject} takes several values`] : []),
    ...describeValues(argument, subject),
  ];
}

function describeOption(option: Option, subject: string): string[] {
  const values = option.variadic ? "several values" : "one value";
  const arity = option.required ? values : option.optional ? `${values} or none` : "no value";
  return [
    `${subject} takes ${arity}`,
    ...(option.short ? [`${subject} is also ${option.short}`] : []),
    ...describeValues(option, subject),
  ];
}

function describeValues({ argChoices = [], defaultValue }: Argument | Option, subject: string): string[] {
  return [
    ...argChoices.map((choice) => `${subject} accepts ${choice}`),
    ...(defaultValue === undefined ? [] : [`${subject} defaults to ${JSON.stringify(defaultValue)}`]),
  ];
}

const program = join(process.argv[2] ?? "", "dist/cli/program.js");
const commander = createRequire(program)("commander") as typeof import("commander");
commander.Command.prototype.parseAsync = async function (this: Command) {
  console.log(describeCommand(this, this.name()).join("\n"));
  return this;
};
const loaded = (await import(pathToFileURL(program).href)) as { runCommandLine?: () => Promise<void> };
// The first release runs its program as it loads, and exports nothing.
await loaded.runCommandLine?.();
