// Works out the balancer's config file. What the operator has set, there or in units made by hand, is kept.
import { isIP } from "node:net";
import { isDeepStrictEqual } from "node:util";
import { Document } from "yaml";
import {
  BALANCER_CONFIG_KIND,
  BALANCER_SETTINGS,
  type BalancerSettings,
  NODE_CONFIG_PATH,
} from "../../balancer/settings.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml-file.js";
import { CONFIG_API_VERSION, flagName, keysOf, resolveSettings } from "../../config/settings.js";

/** `revert node` removes the file only while it has this line. */
export const OUR_HEADER =
  "kubemoor adopt node wrote this file, and keeps your changes to it. kubemoor revert node removes it.";

export interface ConfigSources {
  /** These are the texts of the files that exist. */
  readonly file: string | undefined;
  readonly service: { readonly path: string; readonly text: string } | undefined;
  readonly socket: string | undefined;
  /** These are `adopt node`'s own flags. */
  readonly flags: Readonly<Partial<Record<"server" | "listen" | "metricsListen" | "virtualAddress", unknown>>>;
  /** It is empty if the cluster could not be read. */
  readonly replicas: readonly Endpoint[];
  readonly kubeletConf: string;
  readonly canServeClusterIp: boolean;
}

export interface PlannedConfig {
  readonly text: string;
  readonly settings: BalancerSettings;
}

export function planConfig(sources: ConfigSources): PlannedConfig {
  const { flags, replicas, kubeletConf, canServeClusterIp } = sources;
  const file = new YamlFile(
    NODE_CONFIG_PATH,
    sources.file ?? `# ${OUR_HEADER}\napiVersion: ${CONFIG_API_VERSION}\nkind: ${BALANCER_CONFIG_KIND}\n`,
  );
  const given = Object.fromEntries(Object.entries(flags).filter(([, value]) => value !== undefined));
  const { values, origins } = resolveSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, {
    flags: { ...flagsOfUnits(sources), ...given },
    env: {},
    file,
  });
  const isUnset = (key: keyof BalancerSettings): boolean => origins[key] === "default";
  // A name follows the control plane by itself, and addresses do not.
  const followsReplicas = !flags.server && replicas.length > 0 && values.server.every(({ host }) => isIP(host));
  const settings: BalancerSettings = {
    ...values,
    server: followsReplicas && !isDeepStrictEqual(sorted(replicas), sorted(values.server)) ? replicas : values.server,
    kubeconfig: isUnset("kubeconfig") ? [kubeletConf] : values.kubeconfig,
    serviceIp: isUnset("serviceIp") && canServeClusterIp ? "auto" : values.serviceIp,
  };
  if (settings.server.length === 0)
    throw new ConfigError(
      `${kubeletConf} does not exist, so this node has yet to join: give the apiservers with --server`,
    );
  if (!settings.adminListen)
    throw new ConfigError(`${origins.adminListen}: adopt needs the admin port, to see that the balancer serves`);

  const before = resolveSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, { flags: {}, env: {}, file }).values;
  const changed = keysOf(BALANCER_SETTINGS).filter((key) => !isDeepStrictEqual(settings[key], before[key]));
  if (changed.length === 0) return { text: file.text, settings };
  const document: Document = file.value ? file.document.clone() : new Document({});
  for (const key of changed) document.set(key, document.createNode(shown(key, settings)));
  return { text: document.toString({ lineWidth: 0 }), settings };
}

function sorted(endpoints: readonly Endpoint[]): string[] {
  return endpoints.map(formatEndpoint).sort();
}

function shown<Key extends keyof BalancerSettings>(key: Key, settings: BalancerSettings): unknown {
  return BALANCER_SETTINGS[key].kind.show(settings[key]);
}

/** Reads the settings in units that `kubemoor manifests` printed. */
function flagsOfUnits({ service, socket }: ConfigSources): Record<string, unknown> {
  const command = /^ExecStart=.*?kubemoor balancer(.*)/m.exec(service?.text.replaceAll("\\\n", " ") ?? "")?.[1];
  if (!service || command?.trim() === `--config=${NODE_CONFIG_PATH}`) return {};
  const refuse = (what: string): never => {
    throw new ConfigError(
      `${service.path} has ${what}; move its settings to ${NODE_CONFIG_PATH}, delete it, and run this again`,
    );
  };
  if (command === undefined || /["'$]/.test(command) || /^Environment/m.test(service.text))
    return refuse("a command line or variables that kubemoor manifests did not write");

  const flags: Record<string, unknown> = {};
  for (const words of command
    .replaceAll("%%", "%")
    .split(/\s+(?=--)/)
    .slice(1)) {
    const [flag, ...values] = words.trim().replace("=", " ").split(/\s+/);
    const key = keysOf(BALANCER_SETTINGS).find((each) => flagName(each) === flag) ?? refuse(`the flag ${flag}`);
    flags[key] = values.length > 1 ? values : (values[0] ?? true);
  }
  const listen = Array.from(socket?.matchAll(/^ListenStream=(.+)/gm) ?? [], ([, address]) => address?.trim()).join();
  // The service took its port from the socket unit, whatever its own flag said.
  return listen && !BALANCER_SETTINGS.listen.default.startsWith(`${listen},`) ? { ...flags, listen } : flags;
}
