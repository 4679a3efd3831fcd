// Reads kube-proxy's configuration file and flags as the proxy's settings, with a warning for each that has no effect.
import { ConfigError } from "../../base/errors.js";
import type { YamlFile } from "../../base/yaml-file.js";
import { oneOf } from "../../config/kinds.js";
import {
  type FileField,
  flagName,
  type ResolvedSettings,
  resolveSettings,
  type SettingSources,
} from "../../config/settings.js";
import { fieldBehind } from "./kube-proxy-fields.js";
import type { ProxySettings } from "./settings.js";
import { PROXY_CONFIG_KIND, PROXY_SETTINGS } from "./table.js";

const API_VERSION = "kubeproxy.config.k8s.io/v1alpha1";
const KIND = "KubeProxyConfiguration";
const MODES = oneOf(["nftables", "iptables", "ipvs"] as const);
type KubeProxyMode = ReturnType<typeof MODES.parse>;

const IGNORED_FLAGS = `boot-id-file config-sync-period feature-gates iptables-min-sync-period iptables-sync-period
  ipvs-exclude-cidrs ipvs-min-sync-period ipvs-scheduler ipvs-sync-period ipvs-tcp-timeout ipvs-tcpfin-timeout
  ipvs-udp-timeout kube-api-burst kube-api-content-type kube-api-qps log-flush-frequency logging-format machine-id-file
  show-hidden-metrics-for-version vmodule`.split(/\s+/);
const IGNORED_SWITCHES = ["bind-address-hard-fail", "iptables-localhost-nodeports", "ipvs-strict-arp", "profiling"];
/** These flags make kube-proxy do one thing and exit, so ignoring them and running would be a surprise. */
const REFUSED_FLAGS = {
  cleanup: "use `kubemoor cleanup`",
  writeConfigTo: "use --print-config",
};

const NO_EFFECT_REASONS: readonly [RegExp, string][] = [
  [/sync-?period/i, "each change is written at once"],
  [/localhost-?nodeports/i, "NodePorts are never served on loopback"],
  [/^(--)?ipvs/, "IPVS is not used, and nftables picks a backend at random"],
  [/^(ip|nf)tables\.masquerade/, "mode nftables reads the nftables section, and other modes the iptables section"],
  [/gate/i, "the proxy has no feature gates"],
];

/** These flags of kube-proxy's have no setting here. They are in commander's notation. */
export const KUBE_PROXY_ONLY_FLAGS: readonly string[] = [
  ...IGNORED_FLAGS.map((name) => `--${name} <value>`),
  ...IGNORED_SWITCHES.map((name) => `--${name} [value]`),
  ...Object.keys(REFUSED_FLAGS).map((key) => `${flagName(key)} [value]`),
  "-v, --v <level>",
];

export function resolveProxySettings(
  inputs: SettingSources,
): ResolvedSettings<ProxySettings> & { readonly warnings: string[] } {
  const { flags, file } = inputs;
  for (const [key, advice] of Object.entries(REFUSED_FLAGS))
    if (flags[key] !== undefined)
      throw new ConfigError(`${flagName(key)} is a flag of kube-proxy's that kubemoor does not have: ${advice}`);

  const leaves = file && isKubeProxyConfig(file) ? leavesOf(file.value, []) : undefined;
  const inFile = leaves && file?.at(["mode"], () => MODES.parse([String(leaves.get("mode")?.value ?? "iptables")], ""));
  const mode = (flags.proxyMode ? MODES.parse([String(flags.proxyMode)], "") : inFile) ?? "nftables";
  const foreignFields = leaves && takeFields(leaves, mode);
  const everywhere = { nodeportAddresses: { ...PROXY_SETTINGS.nodeportAddresses, default: "all" } };
  const table = { ...PROXY_SETTINGS, ...(mode !== "nftables" && everywhere) };
  const resolved = resolveSettings(table, PROXY_CONFIG_KIND, { ...inputs, foreignFields });

  const warnings = [
    ...ignoredFlags(flags).map(noEffect),
    ...[...(leaves ?? [])].flatMap(([name, { at, value }]) =>
      isSetByUser(name, value) ? [`${file?.locate(at)}: ${noEffect(name)}`] : [],
    ),
    ...unusedDetectors(resolved.values),
  ];
  if (mode === "iptables" && leaves?.get("iptables.localhostNodePorts")?.value !== false)
    warnings.push(
      `${flags.proxyMode ? "--proxy-mode" : file?.path}: unlike kube-proxy's iptables mode, the proxy serves no NodePorts on 127.0.0.1; kubemoor check shows whether a node uses one`,
    );
  return { ...resolved, warnings };
}

function isKubeProxyConfig(file: YamlFile): boolean {
  const { apiVersion, kind } = Object(file.value) as Record<string, unknown>;
  if (kind === "ConfigMap")
    file.refuse(
      ["kind"],
      "give the ConfigMap's config.conf alone: kubectl get ... -o jsonpath='{.data.config\\.conf}'",
    );
  if (kind !== KIND && apiVersion !== API_VERSION) return false;
  if (apiVersion !== API_VERSION) file.refuse(["apiVersion"], `a ${KIND} must have ${API_VERSION}`);
  if (kind !== KIND) file.refuse(["kind"], `it must be ${KIND}`);
  return true;
}

/** Returns every field that has a value, by its dotted name. In generated files, null, "" and [] mean the default. */
function leavesOf(value: unknown, at: readonly string[]): Map<string, FileField> {
  if (value === null || value === "" || (Array.isArray(value) && value.length === 0)) return new Map();
  // No field is deeper, and a YAML alias can make a loop.
  if (typeof value !== "object" || Array.isArray(value) || at.length > 4)
    return new Map([[at.join("."), { at, value }]]);
  return new Map(Object.entries(value).flatMap(([key, inner]) => [...leavesOf(inner, [...at, key])]));
}

/** Takes the fields that are understood out of `leaves`. */
function takeFields(leaves: Map<string, FileField>, mode: KubeProxyMode): Record<string, FileField> {
  const fields: Record<string, FileField> = {};
  for (const [key, { alsoFromFlag = key }] of Object.entries(PROXY_SETTINGS)) {
    const name = fieldBehind(flagName(alsoFromFlag).slice(2), mode);
    const field = name && leaves.get(name);
    if (field && leaves.delete(name)) fields[key] = field;
  }
  for (const name of ["apiVersion", "kind", "mode"]) leaves.delete(name);
  return fields;
}

function isSetByUser(name: string, value: unknown): boolean {
  return name.startsWith("featureGates.") || !/^(false|0|0s)$/.test(String(value));
}

function ignoredFlags(flags: SettingSources["flags"]): string[] {
  const ignored = [...IGNORED_FLAGS, ...IGNORED_SWITCHES, "v"].map((name) => `--${name}`);
  return Object.keys(flags)
    .map(flagName)
    .filter((flag) => ignored.includes(flag))
    .map((flag) => (flag === "--feature-gates" ? `${flag} ${flags.featureGates}` : flag));
}

function noEffect(name: string): string {
  const reason = NO_EFFECT_REASONS.find(([pattern]) => pattern.test(name))?.[1];
  return `${name} has no effect${reason ? `: ${reason}` : ""}`;
}

/** Warns of settings that --detect-local-mode does not use, and throws if it lacks the one that it needs. */
function unusedDetectors(values: ProxySettings): string[] {
  const needs = {
    ClusterCIDR: "clusterCidr",
    BridgeInterface: "podBridgeInterface",
    InterfaceNamePrefix: "podInterfaceNamePrefix",
  } as const;
  return Object.entries(needs).flatMap(([mode, key]) => {
    const [isUsed, isSet] = [mode === values.detectLocalMode, Boolean(values[key]?.length)];
    if (isUsed && !isSet && mode !== "ClusterCIDR")
      throw new ConfigError(`--detect-local-mode ${mode} needs ${flagName(key)}`);
    return isSet && !isUsed ? [`${flagName(key)} has no effect: --detect-local-mode is ${values.detectLocalMode}`] : [];
  });
}
