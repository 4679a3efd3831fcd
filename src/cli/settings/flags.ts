// Turns a table of settings into a command's flags.
import { type Command, Option } from "commander";
import { flagName, keysOf, type Setting, type SettingsTable } from "../../config/settings.js";

/** Adds a daemon's flags, and `--config`. A list's flag takes every word after it. */
export function addFlags<S>(
  command: Command,
  table: SettingsTable<S>,
  keys: readonly (keyof S & string)[] = keysOf(table),
): void {
  for (const key of keys) addFlag(command, key, table[key], "...");
  command.option("--config <file>", "a YAML file of settings");
}

/** Adds flags to a command with arguments of its own, which a list's flag must not swallow: the user repeats the flag instead. */
export function addPlainFlags<S>(command: Command, table: SettingsTable<S>): void {
  for (const key of keysOf(table)) addFlag(command, key, table[key], "");
}

export const CNI_CONF_DIR = "/etc/cni/net.d";

export function addCniFlag(command: Command): void {
  command.option("--cni-conf-dir <dir>", "where this node's CNI configuration is", CNI_CONF_DIR);
}

function addFlag<T>(command: Command, key: string, setting: Setting<T>, listSuffix: "..." | ""): void {
  const { kind, help, default: initial, alsoFromFlag } = setting;
  const argument = kind.isSwitch ? `[${kind.placeholder}]` : `<${kind.placeholder}${kind.isList ? listSuffix : ""}>`;
  const option = new Option(`${flagName(key)} ${argument}`, initial ? `${help} (default: ${initial})` : help);
  if (kind.isList && !listSuffix) option.argParser((text: string, earlier: string[] = []) => [...earlier, text]);
  command.addOption(option);
  if (alsoFromFlag) command.addOption(new Option(`${flagName(alsoFromFlag)} ${argument}`).hideHelp());
  if (kind.isSwitch)
    command.addOption(new Option(`--no-${flagName(key).slice(2)}`, `the same as ${flagName(key)}=false`));
}
