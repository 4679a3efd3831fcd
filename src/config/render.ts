// Writes settings back out, as a config file or as flags.
import { CONFIG_API_VERSION, flagName, keysOf, type ResolvedSettings, type SettingsTable } from "./settings.js";

/** A config file that gives these same settings, with each one's origin as a comment. */
export function renderSettings<S>(
  table: SettingsTable<S>,
  fileKind: string,
  { values, origins }: ResolvedSettings<S>,
): string {
  const rows = keysOf(table).map(
    (key) => [`${key}: ${JSON.stringify(table[key].kind.show(values[key]))}`, origins[key]] as const,
  );
  const width = Math.min(56, Math.max(...rows.map(([setting]) => setting.length)));
  const lines = rows.map(([setting, origin]) => `${setting.padEnd(width)}  # ${origin}`);
  return [`apiVersion: ${CONFIG_API_VERSION}`, `kind: ${fileKind}`, ...lines, ""].join("\n");
}

/** The flags that give these same settings, for those that are not at their default. */
export function renderFlags<S>(table: SettingsTable<S>, values: S, except: readonly (keyof S)[] = []): string[] {
  return keysOf(table).flatMap((key) => {
    const { kind, default: initial } = table[key];
    const [value, usual] = [values[key], kind.parse([initial], ".")].map((each) => String(kind.show(each)));
    return value === usual || except.includes(key) ? [] : [`${flagName(key)}=${value}`];
  });
}
