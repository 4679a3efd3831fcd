// Works out the balancer's config file. What the operator has set, there or in units made by hand, is kept.
import { isIP } from "node:net";
import { isDeepStrictEqual } from "node:util";
import {
  BALANCER_CONFIG_KIND,
  BALANCER_SETTINGS,
  type BalancerSettings,
  NODE_CONFIG_PATH,
} from "../../balancer/settings.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { setField } from "../../base/yaml/edit.js";
import { YamlFile } from "../../base/yaml/file.js";
import { CONFIG_API_VERSION, flagName, keysOf, resolveSettings } from "../../config/settings.js";

/** `revert node` removes the file only while it has this line. */
const OUR_HEADER =
  "kubemoor adopt node wrote this file, and keeps your changes to it. kubemoor revert node removes it.";
/** In a file that the operator wrote, this ends each line that is ours. */
const OUR_MARK = "# kubemoor adopt node added this line";

export interface ConfigSources {
  /** `file`, `service` and `socket` hold the texts of the files that exist. */
  readonly file: string | undefined;
  readonly service: { readonly path: string; readonly text: string } | undefined;
  readonly socket: string | undefined;
  /** The flags are those given to `adopt node` itself. */
  readonly flags: Readonly<Partial<Record<"server" | "listen" | "metricsListen" | "virtualAddress", unknown>>>;
  /** The list of replicas is empty if the cluster could not be read. */
  readonly replicas: readonly Endpoint[];
  readonly virtualAddress: Endpoint | undefined;
  readonly kubeletConf: string;
  readonly canServeClusterIp: boolean;
}

export interface PlannedConfig {
  readonly text: string;
  readonly settings: BalancerSettings;
  readonly warnings: readonly string[];
}

export function operatorsPartOfConfig(text: string): string | undefined {
  return text.includes(OUR_HEADER) ? undefined : text.replace(markedLines("\\w+"), "");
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
  const isOurFile = file.text.includes(OUR_HEADER);
  const isOurs = (key: keyof BalancerSettings): boolean =>
    isOurFile || isUnset(key) || markedLines(key).test(file.text);
  // A name follows the control plane by itself, and addresses do not.
  const hasMoved =
    !flags.server &&
    replicas.length > 0 &&
    values.server.every(({ host }) => isIP(host)) &&
    !isDeepStrictEqual(sorted(replicas), sorted(values.server));
  const settings: BalancerSettings = {
    ...values,
    server: hasMoved && (isOurs("server") || origins.server === "--server") ? replicas : values.server,
    kubeconfig: isUnset("kubeconfig") ? [kubeletConf] : values.kubeconfig,
    serviceIp: isUnset("serviceIp") && canServeClusterIp ? "auto" : values.serviceIp,
    virtualAddress:
      origins.virtualAddress !== "--virtual-address" && isOurs("virtualAddress")
        ? sources.virtualAddress
        : values.virtualAddress,
  };
  if (settings.server.length === 0)
    throw new ConfigError(
      `${kubeletConf} does not exist, so this node has yet to join: give the apiservers with --server`,
    );
  if (!settings.adminListen)
    throw new ConfigError(`${origins.adminListen}: adopt needs the admin port, to see that the balancer serves`);
  const clash = settings.listen.find(({ port }) =>
    [settings.adminListen, settings.metricsListen].some((other) => other?.port === port),
  );
  if (clash)
    throw new ConfigError(
      `${origins.listen}: the balancer has port ${clash.port} for its status or metrics; give another`,
    );

  const before = resolveSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, { flags: {}, env: {}, file }).values;
  let edited = file;
  for (const key of keysOf(BALANCER_SETTINGS).filter((each) => !isDeepStrictEqual(settings[each], before[each]))) {
    // A flag replaces the operator's own value where it stands. JSON has no comments to mark a line with.
    const isMarked =
      !isOurFile &&
      !file.text.trimStart().startsWith("{") &&
      (!file.document.has(key) || markedLines(key).test(file.text));
    edited = isMarked
      ? withMarkedLine(edited, key, shown(key, settings))
      : setField(edited, [key], shown(key, settings));
  }
  const isStale = hasMoved && settings.server !== replicas;
  const apiservers = `the apiservers are ${sorted(replicas).join(", ")}`;
  const warnings = isStale ? [`${origins.server}: server is your own setting, and ${apiservers}`] : [];
  if (flags.server && replicas.length > 0 && !sorted(settings.server).some((each) => sorted(replicas).includes(each)))
    warnings.push(`--server must outlast the load balancer, and ${apiservers}; leave it out to use those`);
  return { text: edited.text, settings, warnings };
}

function markedLines(key: string): RegExp {
  return new RegExp(`\\r?\\n *${key}: .* ${OUR_MARK}`, "g");
}

function withMarkedLine({ path, text }: YamlFile, key: string, value: unknown): YamlFile {
  const start = `${text.includes("\r\n") ? "\r\n" : "\n"}${/^( *)\w+:/m.exec(text)?.[1] ?? ""}`;
  const line = `${start}${key}: ${JSON.stringify(value)} ${OUR_MARK}`;
  return new YamlFile(
    path,
    text.replace(markedLines(key), "").replace(/(\r?\n\s*)?$/, (end) => line + end),
  );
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
