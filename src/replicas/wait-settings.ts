// Defines how `kubemoor wait` finds out whether a replica has a feature gate, a flag or a configuration file.
import { ConfigError } from "../base/errors.js";
import type { ApiClient } from "../kube/api-client.js";
import { hasFlag, publishableFlags } from "./compare/flags.js";
import { listApiserverPods, readFlags } from "./observe/flags.js";
import { CONFIGURATIONS, HASH_CHARS } from "./observe/metrics-text.js";
import { readMetrics } from "./observe/observe.js";
import type { ProbedReplica } from "./observe/replica-list.js";

/** A SettingTarget is called once for each poll. The check that it returns resolves to words that complete a sentence after the replica's name. */
type SettingTarget = (api: ApiClient) => (member: ProbedReplica) => Promise<string | undefined>;

/** Returns undefined for a target of another kind. */
export function parseSettingTarget(text: string): SettingTarget | undefined {
  const [, kind = "", name = "", value] = /^(gate|flag|configuration)s?\/-*([^=]+)(?:=(.*))?$/s.exec(text) ?? [];
  if (kind === "gate") return gateTarget(name, value ?? "true");
  if (kind === "flag") return flagTarget(name, value ?? "true");
  return kind === "configuration" ? configurationTarget(name, value ?? "") : undefined;
}

function gateTarget(gate: string, value: string): SettingTarget {
  if (!/^(true|false)$/i.test(value))
    throw new ConfigError(`the gate ${gate} can be true or false, and not ${JSON.stringify(value)}`);
  const wanted = value.toLowerCase() === "true" ? "on" : "off";
  return () => async (member) => {
    const { value: metrics, unknown } = await readMetrics(member);
    if (!metrics) return `does not show its gates: ${unknown}`;
    if (!Object.hasOwn(metrics.gates, gate)) return `knows no gate ${gate}`;
    return metrics.gates[gate] === wanted ? undefined : `has ${gate} ${metrics.gates[gate]}`;
  };
}

function flagTarget(name: string, wanted: string): SettingTarget {
  return (api) => {
    const pods = listApiserverPods(api);
    return async ({ client }) => {
      const { value: flags, unknown } = await readFlags(client, pods);
      if (!flags) return `does not show its flags: ${unknown}`;
      const shown = publishableFlags(flags);
      if (hasFlag(shown, name, wanted)) return undefined;
      return Object.hasOwn(shown, name) ? `has --${name}=${shown[name]}` : `does not have --${name}`;
    };
  };
}

function configurationTarget(kind: string, hash: string): SettingTarget {
  if (!CONFIGURATIONS.includes(kind) && !kind.startsWith("admission-"))
    throw new ConfigError(
      `the configurations are ${CONFIGURATIONS.join(", ")} and admission-PLUGIN, and not ${JSON.stringify(kind)}`,
    );
  // sha256sum prints the file's name after the hash.
  const wanted = new RegExp(`^(?:sha256:)?([\\da-f]{${HASH_CHARS}}|none$)`).exec(hash.toLowerCase())?.[1];
  if (!wanted)
    throw new ConfigError(
      `give configuration/${kind}=HASH, with at least ${HASH_CHARS} digits of the file's sha256sum, or none`,
    );
  return () => async (member) => {
    const { value: metrics, unknown } = await readMetrics(member);
    if (!metrics) return `does not show its configuration: ${unknown}`;
    const actual = metrics.configurations[kind] ?? "none";
    if (actual === wanted) return undefined;
    return actual === "none" ? `has no ${kind} file, or is older than 1.34` : `has the ${kind} file ${actual}`;
  };
}
