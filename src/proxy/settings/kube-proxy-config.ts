// Reads kube-proxy's configuration file and flags as the proxy's settings, with a warning for each that has no effect.
import { ConfigError } from "../../base/errors.js";
import type { YamlFile } from "../../base/yaml/file.js";
import { oneOf, onOrOff } from "../../config/kinds.js";
import {
  type FileField,
  flagName,
  keysOf,
  type ResolvedSettings,
  resolveSettings,
  type SettingSources,
} from "../../config/settings.js";
import { fieldBehind } from "./kube-proxy-fields.js";
import { EXTERNAL_IPS_GATE, LOOPBACK_GATE, named, translateFlags } from "./kube-proxy-flags.js";
import { withImpliedLoopback } from "./nodeport-addresses.js";
import type { ProxySettings } from "./settings.js";
import { HEALTH_PORT, METRICS_PORT, PROXY_CONFIG_KIND, PROXY_SETTINGS } from "./table.js";

const API_VERSION = "kubeproxy.config.k8s.io/v1alpha1";
const KIND = "KubeProxyConfiguration";
const LOOPBACK_FIELD = "iptables.localhostNodePorts";
const MODES = oneOf(["nftables", "iptables", "ipvs"] as const);
type KubeProxyMode = ReturnType<typeof MODES.parse>;

/** kube-proxy's nftables mode is stricter than its others. Whoever comes from those keeps what they did. */
const LEGACY_DEFAULTS = {
  nodeportAddresses: "all",
  dropUnallocated: "false",
  // Those modes shield a connection from a segment outside its window: iptables mode drops it, and IPVS passes it on.
  conntrackTcpBeLiberal: "true",
};
/** kube-proxy chooses these when its bindAddress is an IPv6 address. */
const IPV6_DEFAULTS = { healthzBindAddress: `[::]:${HEALTH_PORT}`, metricsBindAddress: `[::1]:${METRICS_PORT}` };

const NO_EFFECT_REASONS: readonly [RegExp, string][] = [
  [/sync-?period/i, "each change is written at once"],
  [/localhost-?nodeports/i, "it belongs to mode iptables; add localhost to --nodeport-addresses"],
  [/^--(healthz|metrics)-port/, "as in kube-proxy, it gives only the port of a bind address that has none"],
  [/^(--)?ipvs/, "IPVS is not used, and nftables picks a backend at random"],
  [/^(ip|nf)tables\.masquerade/, "mode nftables reads the nftables section, and other modes the iptables section"],
  [/gate/i, `of the feature gates, only ${EXTERNAL_IPS_GATE} is read`],
];

export function resolveProxySettings(
  inputs: SettingSources,
): ResolvedSettings<ProxySettings> & { readonly warnings: string[] } {
  const { file } = inputs;
  const { flags, ignored } = translateFlags(inputs.flags);
  // A ConfigMap whose key is misspelt gives an empty file, and the defaults may be far from what was meant.
  if (file && (file.value ?? undefined) === undefined)
    throw new ConfigError(`${file.path} is empty: give a ${KIND} or a ${PROXY_CONFIG_KIND}, or leave out --config`);

  const leaves = file && isKubeProxyConfig(file) ? leavesOf(file.value, []) : undefined;
  const inFile = leaves && file?.at(["mode"], () => MODES.parse([String(leaves.get("mode")?.value ?? "iptables")], ""));
  const mode = (flags.proxyMode ? MODES.parse([String(flags.proxyMode)], "") : inFile) ?? "nftables";
  const loopback = flags.iptablesLocalhostNodeports ?? leaves?.get(LOOPBACK_FIELD)?.value ?? true;
  const impliesLoopback =
    mode === "iptables" && named("iptablesLocalhostNodeports", () => onOrOff.parse([String(loopback)], ""));
  if (mode === "iptables") leaves?.delete(LOOPBACK_FIELD);
  else if (flags.iptablesLocalhostNodeports !== undefined) ignored.push("--iptables-localhost-nodeports");

  const isIpv6 = String(leaves?.get("bindAddress")?.value).includes(":");
  const table = withDefaults({ ...(mode !== "nftables" && LEGACY_DEFAULTS), ...(isIpv6 && IPV6_DEFAULTS) });
  const foreignFields = leaves && takeFields(leaves, mode);
  const resolved = resolveSettings(table, PROXY_CONFIG_KIND, { ...inputs, flags, foreignFields });
  const { nodeportAddresses } = resolved.values;
  const values = {
    ...resolved.values,
    nodeportAddresses: impliesLoopback ? withImpliedLoopback(nodeportAddresses) : nodeportAddresses,
  };

  const warnings = [
    ...ignored.map(noEffect),
    ...[...(leaves ?? [])].flatMap(([name, { at, value }]) =>
      isSetByUser(name, value) ? [`${file?.locate(at)}: ${noEffect(name)}`] : [],
    ),
    ...unusedDetectors(values),
  ];
  return { ...resolved, values, warnings };
}

function withDefaults(defaults: Partial<Record<keyof ProxySettings, string>>): typeof PROXY_SETTINGS {
  const changed = keysOf(PROXY_SETTINGS).flatMap((key) =>
    defaults[key] ? [[key, { ...PROXY_SETTINGS[key], default: defaults[key] }]] : [],
  );
  return { ...PROXY_SETTINGS, ...Object.fromEntries(changed) };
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
  // To kube-proxy false means that the sysctl is left alone, and kubeadm writes it into every file.
  if (fields.conntrackTcpBeLiberal?.value === false) delete fields.conntrackTcpBeLiberal;
  for (const name of ["apiVersion", "kind", "mode", `featureGates.${LOOPBACK_GATE}`]) leaves.delete(name);
  return fields;
}

function isSetByUser(name: string, value: unknown): boolean {
  return name.startsWith("featureGates.") || !/^(false|0|0s)$/.test(String(value));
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
