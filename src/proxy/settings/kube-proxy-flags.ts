// kube-proxy's flags that have no setting of the same name here. Some are translated, and the rest have no effect.
import { formatEndpoint, parseServer, splitList } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { integer, onOrOff } from "../../config/kinds.js";
import { flagName, type SettingSources } from "../../config/settings.js";
import { HTTPS_PORT } from "../../kubeconfig/load.js";

type GivenFlags = SettingSources["flags"];

const IGNORED_FLAGS = `boot-id-file config-sync-period iptables-min-sync-period iptables-sync-period ipvs-exclude-cidrs
  ipvs-min-sync-period ipvs-scheduler ipvs-sync-period ipvs-tcp-timeout ipvs-tcpfin-timeout ipvs-udp-timeout kube-api-burst
  kube-api-content-type kube-api-qps log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size logging-format
  machine-id-file show-hidden-metrics-for-version vmodule`.split(/\s+/);
const IGNORED_SWITCHES =
  "bind-address-hard-fail ipvs-strict-arp log-json-split-stream log-text-split-stream profiling".split(" ");
/** A refused flag makes kube-proxy do one thing and exit, so ignoring it and running would be a surprise. */
const REFUSED_FLAGS = {
  cleanup: "use `kubemoor cleanup`",
  writeConfigTo: "use --print-config",
};
/** Each deprecated flag gives the port of an address that has none, and 0 turns that address off. */
const PORT_FLAGS = { healthzPort: "healthzBindAddress", metricsPort: "metricsBindAddress" };

export const EXTERNAL_IPS_GATE = "AllowServiceExternalIPs";
/** The loopback gate only lets kube-proxy act on the keyword localhost, which needs no gate here. */
export const LOOPBACK_GATE = "KubeProxyNFTablesLocalhostNodePorts";

/** The flags are in commander's notation. */
export const KUBE_PROXY_ONLY_FLAGS: readonly string[] = [
  ...[...IGNORED_FLAGS, "feature-gates", "healthz-port", "metrics-port"].map((name) => `--${name} <value>`),
  ...[...IGNORED_SWITCHES, "iptables-localhost-nodeports"].map((name) => `--${name} [value]`),
  ...Object.keys(REFUSED_FLAGS).map((key) => `${flagName(key)} [value]`),
  "-v, --v <level>",
];

/** Returns the flags as our own settings take them, and the flags that have no effect. */
export function translateFlags(given: GivenFlags): { flags: GivenFlags; ignored: string[] } {
  for (const [key, advice] of Object.entries(REFUSED_FLAGS))
    if (given[key] !== undefined)
      throw new ConfigError(`${flagName(key)} is a flag of kube-proxy's that kubemoor does not have: ${advice}`);
  const flags = { ...given };
  const alwaysIgnored = [...IGNORED_FLAGS, ...IGNORED_SWITCHES, "v"].map((name) => `--${name}`);
  const ignored = Object.keys(given)
    .map(flagName)
    .filter((flag) => alwaysIgnored.includes(flag));

  // --master is a URL, so its port is 443 unless it says otherwise.
  if (given.master !== undefined)
    flags.master = named("master", () =>
      [given.master]
        .flat()
        .flatMap((text) => splitList(String(text)))
        .map((url) => formatEndpoint(parseServer(url, HTTPS_PORT))),
    );

  for (const [key, addressKey] of Object.entries(PORT_FLAGS)) {
    if (given[key] === undefined) continue;
    const port = named(key, () => integer(0, 65535).parse([String(given[key])], ""));
    const host = /^[\d.]+$|^[\da-f:]*:[\da-f:]*$/i.exec(String(given[addressKey]))?.[0];
    if (port === 0) flags[addressKey] = "off";
    else if (host) flags[addressKey] = formatEndpoint({ host, port });
    else ignored.push(flagName(key));
  }

  for (const gate of String(given.featureGates ?? "")
    .split(",")
    .filter((each) => each.trim() !== "")) {
    const [name, value = ""] = gate.split("=").map((part) => part.trim());
    if (name === EXTERNAL_IPS_GATE) flags.externalIps ??= named("featureGates", () => onOrOff.parse([value], ""));
    else if (name !== LOOPBACK_GATE) ignored.push(`--feature-gates ${gate.trim()}`);
  }
  return { flags, ignored };
}

/** Gives a complaint the flag's name. */
export function named<T>(key: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw error instanceof ConfigError ? new ConfigError(`${flagName(key)}: ${error.message}`) : error;
  }
}
