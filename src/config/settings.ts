// Settings come from a flag, else the environment, else the file, else the default, and each setting is resolved by itself.
import { dirname } from "node:path";
import { ConfigError } from "../base/errors.js";
import { type FieldPath, YamlFile } from "../base/yaml/file.js";

export const CONFIG_API_VERSION = "kubemoor.io/v1";
const ENV_PREFIX = "KUBEMOOR_";

/** One kind of value, such as a duration. */
export interface SettingKind<T> {
  /** How help shows the flag's argument. */
  readonly placeholder: string;
  readonly isList?: boolean;
  readonly isSwitch?: boolean;
  /** `texts` has one item unless this is a list. Relative paths start at `baseDir`. */
  parse(texts: readonly string[], baseDir: string): T;
  /** As a config file would hold it. */
  show(value: T): unknown;
}

export interface Setting<T> {
  readonly kind: SettingKind<T>;
  readonly help: string;
  /** The default, as someone would type it. */
  readonly default: string;
  /** A conventional variable, read after our own. */
  readonly alsoFromEnv?: string;
  /** Another program's flag for the same thing, as a key. */
  readonly alsoFromFlag?: string;
}

export type SettingsTable<S> = { readonly [Key in keyof S]: Setting<S[Key]> };

export interface ResolvedSettings<S> {
  readonly values: S;
  readonly origins: Readonly<Record<keyof S, string>>;
  /** Variables that look like ours, and that no command reads. */
  readonly strayVariables: readonly string[];
}

export interface SettingSources {
  /** As commander gives them. */
  readonly flags: Readonly<Record<string, unknown>>;
  readonly env: Readonly<Record<string, string | undefined>>;
  readonly file?: YamlFile;
  /** Where each setting is in the file, if that is in another program's format. */
  readonly foreignFields?: Readonly<Record<string, FileField>>;
}

export interface FileField {
  readonly at: FieldPath;
  readonly value: unknown;
}

export const flagName = (key: string): string => `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
export const envName = (key: string): string => ENV_PREFIX + key.replace(/[A-Z]/g, "_$&").toUpperCase();

export async function readSettings<S>(
  table: SettingsTable<S>,
  fileKind: string,
  flags: SettingSources["flags"],
): Promise<ResolvedSettings<S>> {
  return resolveSettings(table, fileKind, { flags, env: process.env, file: await readConfigFile(flags) });
}

export async function readConfigFile(flags: SettingSources["flags"]): Promise<YamlFile | undefined> {
  const path = typeof flags.config === "string" ? flags.config : process.env[envName("config")];
  return path ? YamlFile.read(path) : undefined;
}

export function resolveSettings<S>(
  table: SettingsTable<S>,
  fileKind: string,
  inputs: SettingSources,
): ResolvedSettings<S> {
  const { flags, env, file, foreignFields } = inputs;
  const keys = keysOf(table);
  const inFile = foreignFields ?? (file ? readFileFields(file, fileKind, keys) : {});
  const values: Partial<S> = {};
  const origins: Partial<Record<keyof S, string>> = {};

  for (const key of keys) {
    const { kind, default: initial, alsoFromEnv, alsoFromFlag = "" } = table[key];
    const layers: [origin: string, raw: unknown, baseDir?: string][] = [
      [flagName(key), flags[key]],
      [flagName(alsoFromFlag), flags[alsoFromFlag]],
      [envName(key), env[envName(key)] || undefined],
      [file?.locate(inFile[key]?.at ?? []) ?? "", inFile[key]?.value ?? undefined, file && dirname(file.path)],
      [alsoFromEnv ?? "", (alsoFromEnv && env[alsoFromEnv]) || undefined],
      ["default", initial],
    ];
    // Every layer is parsed, so that a mistake in the file does not hide behind a flag until the flag is dropped.
    for (const [origin, raw, baseDir] of layers.toReversed()) {
      if (raw === undefined) continue;
      try {
        values[key] = kind.parse(textsOf(raw, kind), baseDir ?? ".");
        origins[key] = origin;
      } catch (error) {
        if (!(error instanceof ConfigError)) throw error;
        throw new ConfigError(
          `${origin}: ${baseDir === undefined ? "" : `${inFile[key]?.at.join(".")}: `}${error.message}`,
        );
      }
    }
  }
  const ours = [...keys, "config"].map(envName);
  // Kubernetes sets KUBEMOOR_PORT and the like in pods, for a Service of that name.
  const strayVariables = Object.keys(env).filter(
    (name) => name.startsWith(ENV_PREFIX) && !ours.includes(name) && !/_(SERVICE_HOST|PORT)(_|$)/.test(name),
  );
  return { values: values as S, origins: origins as Record<keyof S, string>, strayVariables };
}

export function keysOf<S>(table: SettingsTable<S>): (keyof S & string)[] {
  return Object.keys(table) as (keyof S & string)[];
}

function textsOf(raw: unknown, kind: SettingKind<unknown>): string[] {
  if (Array.isArray(raw) && !kind.isList) throw new ConfigError("give one value, not a list");
  return [raw].flat().map((item: unknown) => {
    if (typeof item !== "object") return String(item).trim();
    throw new ConfigError(
      `give ${kind.isList ? "a list of plain values" : "a plain value"}, with quotes around any that holds brackets or ": "`,
    );
  });
}

function readFileFields(file: YamlFile, fileKind: string, keys: readonly string[]): Record<string, FileField> {
  const content = file.value ?? {};
  if (typeof content !== "object" || Array.isArray(content)) file.refuse([], "the file must hold `key: value` lines");
  const { apiVersion = CONFIG_API_VERSION, kind = fileKind, ...fields } = content as Record<string, unknown>;
  if (apiVersion !== CONFIG_API_VERSION)
    file.refuse(["apiVersion"], `this version of kubemoor reads ${CONFIG_API_VERSION}`);
  if (kind !== fileKind) file.refuse(["kind"], `this command reads ${fileKind}`);

  const letters = (name: string): string => name.toLowerCase().replace(/[^a-z]|s$/g, "");
  for (const unknown of Object.keys(fields).filter((name) => !keys.includes(name))) {
    const meant = keys.find((key) => letters(key) === letters(unknown));
    file.refuse(
      [unknown],
      `there is no such setting; ${meant ? `did you mean ${meant}?` : `there are ${keys.join(", ")}`}`,
    );
  }
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, { at: [key], value }]));
}
